"""What the chart renders, read by gpulens itself."""

import tomllib

import pytest
import yaml

from support.chart import BROKERS, CHART, EVERYTHING, helm, render
from support.deployed import options_of, settings_of

PARTS = {"agent", "poller", "pipeline", "alerts", "dashboard"}
SECRETS = {
    "login": {"username": "pipeline", "password": "first"},
    "writer": {"username": "agents", "password": "second"},
    "hook": {"url": "https://example.org/hook"},
}


@pytest.fixture(scope="module")
def usual():
    return render()


@pytest.fixture(scope="module")
def everything():
    return render(EVERYTHING)


def of_kind(manifests, *kinds):
    found = [each for each in manifests if each["kind"] in kinds]
    return {each["metadata"]["labels"]["app.kubernetes.io/component"]: each for each in found}


def pods(manifests):
    workloads = of_kind(manifests, "Deployment", "DaemonSet")
    return {part: each["spec"]["template"]["spec"] for part, each in workloads.items()}


def value_of(variable):
    source = variable.get("valueFrom", {})
    if secret := source.get("secretKeyRef"):
        return SECRETS[secret["name"]][secret["key"]]
    return {"spec.nodeName": "node-1"}[source["fieldRef"]["fieldPath"]] if source else variable["value"]


def settings_by_part(manifests, folder):
    config = folder / "gpulens.toml"
    config.write_text(of_kind(manifests, "ConfigMap")["settings"]["data"]["gpulens.toml"])
    containers = {part: pod["containers"][0] for part, pod in pods(manifests).items()}
    return {
        part: settings_of(each["args"], {one["name"]: value_of(one) for one in each["env"]}, config)
        for part, each in containers.items()
    }


def mounted(pod, path):
    """The volume that holds a path, with its mount."""
    (mount,) = [
        each
        for each in pod["containers"][0]["volumeMounts"]
        if f"{path}/".startswith(f"{each['mountPath']}/")
    ]
    return mount | next(volume for volume in pod["volumes"] if volume["name"] == mount["name"])


def test_it_lints():
    done = helm("lint", "--strict", CHART, values=EVERYTHING)
    assert done.returncode == 0, done.stdout


def test_it_names_this_version():
    version = tomllib.loads((CHART.parents[2] / "pyproject.toml").read_text())["project"]["version"]
    chart, values = (yaml.safe_load((CHART / name).read_text()) for name in ("Chart.yaml", "values.yaml"))
    assert {chart["appVersion"], *(values[key].partition(":")[2] for key in ("image", "agentImage"))} == {
        version
    }


def test_by_default_each_part_loads_its_settings_and_nothing_is_exposed(usual, tmp_path):
    settings = settings_by_part(usual, tmp_path)
    assert settings.keys() == PARTS - {"alerts"}
    assert {each.kafka.bootstrap for each in settings.values()} == {BROKERS}
    assert (settings["agent"].agent.node, settings["poller"].agent.scheduler) == ("node-1", "kubernetes")
    assert settings["pipeline"].housekeeping.keep_days.gpu_samples == 14
    assert settings["agent"].monitoring.address()[0] == "127.0.0.1"
    assert options_of(pods(usual)["dashboard"]["containers"][0]["args"])["host"] == "127.0.0.1"
    assert not of_kind(usual, "Service", "Ingress", "Secret")


def test_values_of_every_type_reach_the_settings(everything, tmp_path):
    settings = settings_by_part(everything, tmp_path)["alerts"]
    assert settings.cluster == EVERYTHING["settings"]["cluster"]
    assert (settings.agent.spool_max_bytes, settings.agent.interval_s) == (2**30, 0.5)
    assert settings.kubernetes.user_keys == ("example.org/owner",)
    assert (settings.housekeeping.keep_days.features, settings.housekeeping.keep_days.gpu_samples) == (
        None,
        14,
    )
    assert (settings.actions.mode, settings.actions.scheduler) == ("on", "kubernetes")
    assert [each.name for each in settings.alerts.all_receivers()] == ["on-call", "am", "webhook"]


def test_each_part_gets_its_own_secrets_and_no_others(everything, tmp_path):
    settings, specs = settings_by_part(everything, tmp_path), pods(everything)
    logins = {part: each.kafka.sasl_password for part, each in settings.items() if each.kafka.sasl_password}
    assert logins == {"agent": "second", "poller": "second", "pipeline": "first"}
    assert [part for part, each in settings.items() if each.alerts.webhook] == ["alerts"]
    for part in logins:
        kafka = settings[part].kafka
        files = kafka.tls_ca_file, kafka.tls_cert_file, kafka.tls_key_file
        assert [mounted(specs[part], file)["secret"]["secretName"] for file in files] == [
            "ca",
            "client",
            "client",
        ]
    key = settings["alerts"].alerts.receivers[0].secret.removeprefix("file:")
    assert mounted(specs["alerts"], key)["secret"]["secretName"] == "pagerduty"
    counts = {part: sum("secret" in volume for volume in pod["volumes"]) for part, pod in specs.items()}
    assert counts == {"agent": 2, "poller": 2, "pipeline": 2, "alerts": 1, "dashboard": 0}


def test_probes_ask_where_each_part_listens(everything, tmp_path):
    settings = settings_by_part(everything, tmp_path)
    for part in PARTS - {"dashboard"}:
        (container,) = pods(everything)[part]["containers"]
        ports = {port["name"]: port["containerPort"] for port in container["ports"]}
        for probe in ("startupProbe", "readinessProbe", "livenessProbe"):
            request = container[probe]["httpGet"]
            assert request["path"] == "/healthz"
            assert settings[part].monitoring.address() == ("0.0.0.0", ports[request["port"]])


def test_the_store_is_one_volume_that_an_open_dashboard_cannot_write(everything, tmp_path):
    store, specs = settings_by_part(everything, tmp_path)["pipeline"].store, pods(everything)
    mounts = {part: mounted(specs[part], store) for part in ("pipeline", "alerts", "dashboard")}
    claim = of_kind(everything, "PersistentVolumeClaim")["store"]["metadata"]["name"]
    assert {each["persistentVolumeClaim"]["claimName"] for each in mounts.values()} == {claim}
    assert [part for part, each in mounts.items() if each["readOnly"]] == ["dashboard"]


def test_a_dashboard_that_only_port_forwarding_reaches_can_keep_silences(usual):
    assert not mounted(pods(usual)["dashboard"], "/store")["readOnly"]


def test_a_dashboard_with_a_sign_in_gets_its_secret_its_store_and_its_base_path(tmp_path):
    section = {
        "url": "https://example.org/gpus/",
        "proxy_user_header": "X-User",
        "proxy_secret": "file:/secrets/proxy/key",
        "writers": ["root"],
    }
    own = {"service": True, "secrets": ["proxy"]}
    manifests = render({"settings": {"dashboard": section}, "dashboard": own})
    pod = pods(manifests)["dashboard"]
    assert settings_by_part(manifests, tmp_path)["dashboard"].dashboard.writers == ("root",)
    assert mounted(pod, "/secrets/proxy/key")["secret"]["secretName"] == "proxy"
    assert not mounted(pod, "/store")["readOnly"]
    assert "'/gpus/_stcore/health'" in pod["containers"][0]["livenessProbe"]["exec"]["command"][-1]


def test_a_store_on_s3_needs_no_volume_and_only_its_users_get_the_keys(tmp_path):
    manifests = render(EVERYTHING | {"store": {"url": "s3://telemetry/gpulens", "s3Secret": "keys"}})
    assert settings_by_part(manifests, tmp_path)["pipeline"].store == "s3://telemetry/gpulens"
    assert "persistentvolumeclaim" not in str(manifests).lower()
    given = {part: pod["containers"][0].get("envFrom") for part, pod in pods(manifests).items()}
    users = dict.fromkeys(("pipeline", "alerts", "dashboard"), [{"secretRef": {"name": "keys"}}])  # noqa: RUF024
    assert given == users | {"agent": None, "poller": None}


def test_a_volume_for_one_node_keeps_its_users_together(usual, everything):
    for part in ("pipeline", "dashboard"):
        template = of_kind(usual, "Deployment")[part]["spec"]["template"]
        (term,) = template["spec"]["affinity"]["podAffinity"][
            "requiredDuringSchedulingIgnoredDuringExecution"
        ]
        assert term["labelSelector"]["matchLabels"].items() <= template["metadata"]["labels"].items()
        assert "affinity" not in pods(everything)[part]


def test_the_agent_sees_the_node_with_no_gpu_and_no_capability(usual, tmp_path):
    pod, settings = pods(usual)["agent"], settings_by_part(usual, tmp_path)["agent"]
    (container,) = pod["containers"]
    assert (pod["hostPID"], pod["hostNetwork"], pod["tolerations"]) == (True, True, [{"operator": "Exists"}])
    assert {name for amounts in container["resources"].values() for name in amounts} == {"cpu", "memory"}
    assert container["securityContext"]["capabilities"] == {"drop": ["ALL"]}
    assert "privileged" not in container["securityContext"]
    needed = [settings.kubernetes.kubelet_socket, f"{settings.agent.sys_root}/fs/cgroup", "/var/lib/gpulens"]
    assert [mounted(pod, path).get("readOnly", False) for path in needed] == [True, True, False]
    assert sum("hostPath" in volume for volume in pod["volumes"]) == len(needed)


def test_only_a_part_with_rights_has_a_token(usual, everything):
    for manifests in (usual, everything):
        with_token = {part for part, pod in pods(manifests).items() if pod["automountServiceAccountToken"]}
        assert with_token == of_kind(manifests, "ClusterRoleBinding").keys()


@pytest.mark.parametrize(
    ("values", "complaint"),
    [
        ({"kafka": {"bootstrap": ""}}, "Set kafka.bootstrap"),
        ({"agent": {"privilged": True}}, "privilged"),
        (
            {"settings": {"actions": {"mode": True}}},
            "/settings/actions/mode",
        ),  # YAML's reading of a bare `on`
        ({"settings": {"kafka": {"sasl_password": "hunter2"}}}, "kafka.loginSecret"),
        ({"settings": {"alerts": {"webhook": "https://hunter2"}}}, "alerts.webhookSecret"),
        (
            {"settings": {"alerts": {"receivers": [{"name": "ops", "url": "https://hunter2"}]}}},
            "receiver ops",
        ),
        ({"kafka": {"loginSecret": "login"}}, "sasl_mechanism"),
        ({"settings": {"dashboard": {"oidc_client_secret": "hunter2"}}}, "dashboard.secrets"),
    ],
)
def test_bad_values_are_refused_without_showing_a_secret(values, complaint):
    done = helm("template", CHART, values=values)
    assert done.returncode
    assert complaint in done.stderr
    assert "hunter2" not in done.stdout + done.stderr
