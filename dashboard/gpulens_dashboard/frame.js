// Streamlit runs this again whenever it redraws the element.
if (!window.gpulensReady) {
  window.gpulensReady = true;

  // A link between pages would load all of Streamlit anew. It follows the history without that.
  const go = (address, step) => {
    history[step](null, "", address);
    dispatchEvent(new PopStateEvent("popstate"));
    document.querySelector(".stMain")?.scrollTo(0, 0);
  };

  document.addEventListener("click", (click) => {
    if (click.target.closest(".st-key-sign-in")) sessionStorage.setItem("gpulens-wanted", location.search);
    const address = click.target.closest('a[href^="?"]')?.getAttribute("href");
    if (!address || click.ctrlKey || click.metaKey || click.shiftKey || click.altKey) return;
    click.preventDefault();
    go(address, "pushState");
  });

  // Signing in ends at the front page, but the reader came for an alert's link.
  const wanted = sessionStorage.getItem("gpulens-wanted");
  sessionStorage.removeItem("gpulens-wanted");
  if (wanted && !location.search) go(wanted, "replaceState");
}
