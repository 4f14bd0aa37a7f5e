from gpulens_dashboard import queries
from support.results import commit, finding, table


def test_a_damaged_file_costs_the_page_only_its_own_findings(store, caplog):
    commit(store, findings=table("findings", [finding("lost")]))
    (file,) = store.files("findings")
    commit(store, findings=table("findings", [finding("kept")]))
    file.write_bytes(file.read_bytes()[:-10])
    assert queries.ranked_findings(store)["id"].to_list() == ["kept"]
    assert file.name in caplog.text
