// Streamlit runs this again whenever it redraws the element.
if (!window.gpulensReady) {
  window.gpulensReady = true;

  // The browser cannot restore a place on a page that is drawn anew, piece by piece. The reader ends this.
  const main = () => document.querySelector(".stMain");
  const returning = new MutationObserver(() => main()?.scrollTo(0, returning.top));
  const settle = () => {
    returning.disconnect();
    clearTimeout(returning.timer);
  };
  addEventListener("popstate", ({ state }) => {
    settle();
    returning.top = state?.gpulensTop;
    if (!returning.top) return;
    returning.observe(main(), { childList: true, subtree: true });
    returning.timer = setTimeout(settle, 10_000);
  });
  for (const event of ["wheel", "pointerdown", "keydown"]) document.addEventListener(event, settle, true);

  // A link between pages would load all of Streamlit anew. It follows the history without that.
  const go = (address, step, top = 0) => {
    history.replaceState({ ...history.state, gpulensTop: main()?.scrollTop }, "");
    history[step](null, "", address);
    dispatchEvent(new PopStateEvent("popstate", { state: { gpulensTop: top } }));
    main()?.scrollTo(0, top);
  };

  document.addEventListener("click", (click) => {
    if (click.target.closest(".st-key-sign-in")) sessionStorage.setItem("gpulens-wanted", location.search);
    const address = click.target.closest('a[href^="?"]')?.getAttribute("href");
    if (!address || click.ctrlKey || click.metaKey || click.shiftKey || click.altKey) return;
    click.preventDefault();
    go(address, "pushState", click.target.closest(".gl-choices") ? main().scrollTop : 0);
  });

  // A chart lists its boxes as [left, right, top, bottom, hint], in thousandths of its size.
  const unpack = async (packed) => {
    const { body } = await fetch(`data:;base64,${packed}`);
    return new Response(body.pipeThrough(new DecompressionStream("deflate"))).json();
  };
  let latest;
  const [hint, outline] = ["gl-hint", "gl-pointed"].map((className) =>
    document.body.appendChild(Object.assign(document.createElement("div"), { className, hidden: true })),
  );
  const point = async (event) => {
    const { target, clientX, clientY } = (latest = event);
    const plot = target.closest?.(".gl-plot");
    hint.hidden = outline.hidden = true;
    if (!plot) return;
    const boxes = await (plot.boxes ??= unpack(plot.dataset.hints));
    if (event !== latest) return;
    const area = plot.getBoundingClientRect();
    const [across, down] = [area.width / 1000, area.height / 1000];
    const [x, y] = [(clientX - area.x) / across, (clientY - area.y) / down];
    const within = (px) =>
      boxes.findLast(([left, right, top, bottom]) =>
        Math.max((left - x) * across, (x - right) * across, (top - y) * down, (y - bottom) * down) <= px);
    const box = within(0) ?? within(3);
    if (!box) return;
    const [left, right, top, bottom, words] = box;
    hint.textContent = words;
    hint.hidden = outline.hidden = false;
    outline.style.cssText = `left:${area.x + left * across}px; width:${(right - left) * across}px;
      top:${area.y + top * down}px; height:${(bottom - top) * down}px`;
    const beside = (at, size, room) => Math.max(0, at + size + 24 < room ? at + 12 : at - size - 12);
    hint.style.translate = `${beside(clientX, hint.offsetWidth, innerWidth)}px
      ${beside(clientY, hint.offsetHeight, innerHeight)}px`;
  };
  for (const event of ["pointermove", "pointerdown", "scroll"]) document.addEventListener(event, point, true);

  // Signing in ends at the front page, but the reader came for an alert's link.
  const wanted = sessionStorage.getItem("gpulens-wanted");
  sessionStorage.removeItem("gpulens-wanted");
  if (wanted && !location.search) go(wanted, "replaceState");
}
