//go:build e2e

package e2e

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"kproxy/e2e/internal/manifest"
	"kproxy/e2e/internal/proc"
	"kproxy/e2e/internal/tools"
)

const (
	helmChart = "../deploy/helm/kproxy"

	defaultValues = helmChart + "/values.yaml"
	sniValues     = "testdata/helm/sni.yaml"
	loginValues   = "testdata/helm/login.yaml"
)

// releaseArgs describes the release "kproxy" by a values file, and YAML over that.
func releaseArgs(t *testing.T, base, overrides string) []string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "values.yaml")
	if err := os.WriteFile(path, []byte(overrides), 0o600); err != nil {
		t.Fatal(err)
	}
	return []string{"kproxy", helmChart, "--values", base, "--values", path}
}

// helmArgs renders that release.
func helmArgs(t *testing.T, base, overrides string) []string {
	t.Helper()
	return append([]string{"template", "--namespace", "streams"}, releaseArgs(t, base, overrides)...)
}

type helmRelease struct {
	objects     []manifest.Node
	podTemplate manifest.Node
	config      manifest.Node
}

func helmConfig(t *testing.T, objects []manifest.Node) string {
	t.Helper()
	return manifest.Find(t, objects, "ConfigMap", "kproxy").At("data", "kproxy.yaml").String()
}

// helmTemplate also has kproxy check what the chart rendered for it.
func helmTemplate(t *testing.T, base, overrides string) helmRelease {
	t.Helper()
	objects := manifest.Render(t, "helm", helmArgs(t, base, overrides)...)
	config := helmConfig(t, objects)
	wantAccepted(t, config)
	return helmRelease{objects, manifest.Find(t, objects, "Deployment", "kproxy").At("spec", "template"), manifest.Parse(t, config)[0]}
}

func (r helmRelease) ports(t *testing.T) string {
	t.Helper()
	return strings.Join(manifest.Find(t, r.objects, "Service", "kproxy").At("spec", "ports").Each("port"), " ")
}

func TestHelmDefaults(t *testing.T) {
	t.Parallel()
	r := helmTemplate(t, defaultValues, "")
	if _, err := proc.Output(exec.Command("helm", "lint", "--strict", helmChart)); err != nil {
		t.Fatal(err)
	}
	var kinds []string
	for _, object := range r.objects {
		kinds = append(kinds, object.At("kind").String())
	}
	slices.Sort(kinds)
	wantEqual(t, "objects", strings.Join(kinds, " "), "ConfigMap Deployment PodDisruptionBudget Service Service")
	wantEqual(t, "ports", r.ports(t), "9192 9193 9194 9195")
	wantEqual(t, "advertised host", r.config.At("routing", "advertised_host").String(), "kproxy.streams.svc")
	pod := r.podTemplate.At("spec")
	wantReloadable(t, pod, pod.At("containers", "kproxy"), "kproxy")
	wantRestricted(t, pod, pod.At("containers", "kproxy"))
}

func TestHelmServicePortsFollowTheBrokers(t *testing.T) {
	t.Parallel()
	r := helmTemplate(t, loginValues, "")
	wantEqual(t, "ports", r.ports(t), "9192 19000 19002")
	wantEqual(t, "broker", r.config.At("upstream", "brokers", "1000002").String(), "kafka-2.example.com:9096")
}

func TestHelmGivesABrokerThePortThatIsNamedForIt(t *testing.T) {
	t.Parallel()
	r := helmTemplate(t, defaultValues, `
brokers: [{id: 0, address: "a:1"}, {id: 1, address: "b:1"}, {id: 70001, address: "c:1"}, {id: 2000000, address: "d:1"}]
config: {routing: {first_node_id: 1, node_ports: {0: 9100, 70001: 9200, "2000000": 9201}}}`)
	wantEqual(t, "ports", r.ports(t), "9192 9100 9193 9200 9201")
	wantEqual(t, "kproxy's port", r.config.At("routing", "node_ports", "2000000").String(), "9201")
}

func TestHelmKeepsAClusterIDAsItWasTyped(t *testing.T) {
	t.Parallel()
	for _, id := range []string{`-kU3OEVBNTcwNTJENDM2Qg`, `"0012345678901234567890"`, `"1234567890123456789e10"`} {
		r := helmTemplate(t, defaultValues, "config: {upstream: {cluster_id: "+id+"}}")
		wantEqual(t, "id", r.config.At("upstream", "cluster_id").String(), strings.Trim(id, `"`))
	}
}

// An API server refuses both on a ClusterIP Service.
func TestHelmSetsTrafficPolicyAndSourceRangesOnlyOnALoadBalancer(t *testing.T) {
	t.Parallel()
	for base, want := range map[string]string{sniValues: "Local[10.1.0.0/16]", defaultValues: ""} {
		r := helmTemplate(t, base, "service: {externalTrafficPolicy: Local, loadBalancerSourceRanges: [10.1.0.0/16]}")
		spec := manifest.Find(t, r.objects, "Service", "kproxy").At("spec")
		wantEqual(t, "with "+base, spec.At("externalTrafficPolicy").String()+spec.At("loadBalancerSourceRanges").String(), want)
	}
}

func TestHelmEnvFillsVariablesInTheConfiguration(t *testing.T) {
	t.Parallel()
	for base, routing := range map[string]string{defaultValues: `advertised_host: "kproxy.${DOMAIN}"`, sniValues: `host_template: "b{id}.${DOMAIN}"`} {
		objects := manifest.Render(t, "helm", helmArgs(t, base, `
env: [{name: DOMAIN, value: example.org}]
brokers: [{id: 1, address: "kafka.${DOMAIN}:9092"}]
config: {routing: {`+routing+`}}`)...)
		var env []string
		for _, variable := range manifest.Find(t, objects, "Deployment", "kproxy").At("spec", "template", "spec", "containers", "kproxy", "env").Items() {
			env = append(env, variable.At("name").String()+"="+variable.At("value").String())
		}
		if summary := wantAccepted(t, helmConfig(t, objects), env...); !strings.Contains(summary, ".example.org") {
			t.Errorf("%s: the variable is not in:\n%s", routing, summary)
		}
	}
}

func TestHelmExampleInTheDocs(t *testing.T) {
	t.Parallel()
	_, example, _ := strings.Cut(fileText(t, "../docs/deploy.md"), "# my-values.yaml")
	example, _, _ = strings.Cut(example, "```")
	wantEqual(t, "TLS", helmTemplate(t, defaultValues, example).config.At("listen", "tls", "enabled").String(), "true")
}

func TestHelmSNI(t *testing.T) {
	t.Parallel()
	r := helmTemplate(t, sniValues, "")
	wantEqual(t, "ports", r.ports(t), "443")
	wantEqual(t, "advertised port", r.config.At("routing", "advertised_port").String(), "443")
	pod := r.podTemplate.At("spec")
	wantEqual(t, "grace for 15 s and 100 s", pod.At("terminationGracePeriodSeconds").String(), "120")

	secrets := map[string]string{}
	for _, mount := range pod.At("containers", "kproxy", "volumeMounts").Items() {
		secrets[mount.At("mountPath").String()] = pod.At("volumes", mount.At("name").String(), "secret", "secretName").String()
	}
	for want, path := range map[string]string{
		"kproxy.tls/tls.key": r.config.At("listen", "tls", "key_file").String(),
		"cluster-ca/ca.crt":  r.config.At("upstream", "tls", "ca_file").String(),
		"billing/user.crt":   r.config.At("upstream", "tls", "identities").Each("cert_file")[0],
	} {
		wantEqual(t, "what is at "+path, secrets[filepath.Dir(path)]+"/"+filepath.Base(path), want)
	}
}

// The package is what leaves the checkout, where the chart only links to these files.
func TestHelmPackageHoldsTheDashboardAndAlerts(t *testing.T) {
	t.Parallel()
	tools.Require(t, "helm")
	dir := t.TempDir()
	if _, err := proc.Output(exec.Command("helm", "package", helmChart, "--version", "1.0.0", "--destination", dir)); err != nil {
		t.Fatal(err)
	}
	objects := manifest.Render(t, "helm", "template", "kproxy", filepath.Join(dir, "kproxy-1.0.0.tgz"), "--values", sniValues)
	dashboard := manifest.Find(t, objects, "ConfigMap", "kproxy-dashboard").At("data", "kproxy.json")
	wantEqual(t, "dashboard", dashboard.String(), fileText(t, "../deploy/grafana/kproxy.json"))
	alerts := manifest.Parse(t, fileText(t, "../deploy/prometheus/alerts.yaml"))[0]
	wantEqual(t, "alerts", manifest.Find(t, objects, "PrometheusRule", "kproxy").At("spec").String(), alerts.String())

	monitor := manifest.Find(t, objects, "ServiceMonitor", "kproxy").At("spec")
	admin := manifest.Find(t, objects, "Service", "kproxy-admin")
	for label, value := range monitor.At("selector", "matchLabels").Map() {
		wantEqual(t, label, admin.At("metadata", "labels", label).String(), value.String())
	}
	wantEqual(t, "scraped port", admin.At("spec", "ports", monitor.At("endpoints").Each("port")[0], "port").String(), "9190")
	wantEqual(t, "job", admin.At("metadata", "labels", monitor.At("jobLabel").String()).String(), "kproxy")
}

func TestHelmRestartsPodsOnlyForKeysThatNeedIt(t *testing.T) {
	t.Parallel()
	before := map[string]helmRelease{}
	for _, base := range []string{defaultValues, sniValues, loginValues} {
		before[base] = helmTemplate(t, base, "")
	}
	const reload, restart = false, true
	// No change names another Secret, which would restart the pods by itself.
	for _, c := range []struct {
		restarts     bool
		base, values string
	}{
		{reload, defaultValues, `config: {rules: [{produce: {codec: auto}}], rewrite: {enabled: false, translate: always}, log: {level: debug, format: text}}`},
		{reload, defaultValues, `config: {metrics: {zones: {near: [10.0.0.0/8]}}, rules: [{zones: [near, (other)], produce: {codec: zstd}}]}`},
		{reload, sniValues, `config: {listen: {tls: {cert_file: kproxy.tls/2.crt, key_file: kproxy.tls/2.key, client_ca_file: cluster-ca/2.crt}}}`},
		{reload, sniValues, `config: {upstream: {shared_identity: true, tls: {ca_file: cluster-ca/2.crt, server_name: kafka}}}`},
		{reload, sniValues, `config: {upstream: {tls: {identities: [{subject: CN=other, cert_file: billing/2.crt, key_file: billing/2.key}]}}}`},
		{reload, loginValues, `config: {upstream: {sasl: {password_file: login/next}, tls: {ca_file: login/ca.crt}}}`},

		{restart, defaultValues, `config: {upstream: {bootstrap: ["kafka:9092"]}}`},
		{restart, defaultValues, `config: {upstream: {cluster_id: MkU3OEVBNTcwNTJENDM2Qg}}`},
		{restart, defaultValues, `config: {routing: {node_ports: {2: 9300}}}`},
		{restart, defaultValues, `config: {upstream: {tls: {enabled: true}}}`},
		{restart, defaultValues, `config: {routing: {advertised_host: kproxy.example.com}}`},
		{restart, defaultValues, `config: {limits: {max_connections: 100}}`},
		{restart, defaultValues, `config: {metrics: {estimate: false}}`},
		{restart, defaultValues, `config: {shutdown: {delay: 10s, drain: 15s}}`},
		{restart, loginValues, `config: {upstream: {sasl: {username: other}}}`},
		{restart, loginValues, `config: {upstream: {sasl: {mechanism: PLAIN}}}`},
		{restart, loginValues, `config: {upstream: {tls: {cert_file: login/user.crt, key_file: login/user.key}}}`},
		{restart, loginValues, `config: {listen: {tls: {client_ca_file: kproxy-tls/ca.crt}}}`},
		{restart, sniValues, `config: {upstream: {tls: {ca_file: billing/ca.crt, identities: []}}}`},
		{restart, sniValues, `brokers: [{id: 2, address: "kafka-2.example.com:9093"}]`},
	} {
		after := helmTemplate(t, c.base, c.values)
		if after.config.String() == before[c.base].config.String() {
			t.Errorf("%s: did not reach the configuration", c.values)
		}
		if restarts := after.podTemplate.String() != before[c.base].podTemplate.String(); restarts != c.restarts {
			t.Errorf("%s: restarts the pods: %v, want %v", c.values, restarts, c.restarts)
		}
	}
}

func TestHelmNamesTheWrongKey(t *testing.T) {
	t.Parallel()
	tools.Require(t, "helm")
	// The schema writes a path with slashes, and the templates with dots.
	for _, c := range []struct{ base, values, key string }{
		{defaultValues, `replicas: 3`, "'replicas'"},
		{defaultValues, `config: {rules: [{produce: {codek: zstd}}]}`, "'codek'"},
		{defaultValues, `config: {listen: {address: ":1"}}`, "'address'"},
		{defaultValues, `config: {rules: [{produce: {codec: brotli}}]}`, "/config/rules/0/produce/codec"},
		{defaultValues, `config: {rules: [{fetch: {min_bytes: 1KiB}}]}`, "'max_wait'"},
		{defaultValues, `config: {routing: {mode: sidecar}}`, "/config/routing/mode"},
		{defaultValues, `config: {shutdown: {drain: 20}}`, "/config/shutdown/drain"},
		{defaultValues, `brokers: [{id: 1, address: kafka}]`, "/brokers/0/address"},
		{defaultValues, `env: [{name: PORT, value: 9092}]`, "/env/0/value"},
		{defaultValues, `resources: {limits: {memory: 512m}}`, "/resources/limits/memory"},
		{loginValues, `config: {listen: {tls: {key_file: /etc/tls.key}}}`, "/config/listen/tls/key_file"},

		{defaultValues, `config: {rules: [{zones: [near], produce: {codec: zstd}}]}`, "config.rules[0].zones:"},
		{defaultValues, `brokers: []`, "brokers:"},
		{defaultValues, `brokers: [{id: 1, address: "a:1"}, {id: 1, address: "b:1"}]`, "brokers[1].id:"},
		{defaultValues, `brokers: [{id: 1000000, address: "a:1"}]`, "brokers[0].id: would need port 1009193"},
		{defaultValues, `config: {routing: {first_node_id: 1}}`, "brokers[0].id: is below"},
		{defaultValues, `config: {routing: {first_port: 9189}}`, "brokers[1].id:"},
		{defaultValues, `config: {upstream: {cluster_id: 1234567890123456789012}}`, "/config/upstream/cluster_id"},
		{defaultValues, `config: {upstream: {cluster_id: "old, new"}}`, "/config/upstream/cluster_id"},
		{defaultValues, `config: {routing: {node_ports: {2: 70001}}}`, "/config/routing/node_ports/2"},
		{defaultValues, `config: {routing: {node_ports: {two: 9200}}}`, "'two'"},
		{defaultValues, `config: {routing: {node_ports: {70001: 9200}}}`, "config.routing.node_ports.70001: this id is not in brokers"},
		{defaultValues, `config: {routing: {node_ports: {2: 9190}}}`, "config.routing.node_ports.2: port 9190"},
		{defaultValues, `config: {routing: {node_ports: {1: 9200, 2: 9200}}}`, "config.routing.node_ports.2: port 9200 is also"},
		{defaultValues, `config: {routing: {node_ports: {2: 9194}}}`, "brokers[1].id: would need port 9194, which"},
		{sniValues, `config: {routing: {node_ports: {2: 9200}}}`, "config.routing.node_ports:"},
		{defaultValues, `service: {port: 9195}`, "brokers[2].id:"},
		{defaultValues, `service: {type: LoadBalancer}`, "config.routing.advertised_host:"},
		{defaultValues, `config: {routing: {mode: sni}}`, "config.routing.host_template:"},
		{defaultValues, `config: {routing: {mode: sni, host_template: "b{id}.example.com"}}`, "config.listen.tls.enabled:"},
		{sniValues, `config: {routing: {first_port: 9000}}`, "config.routing.first_port:"},
		{defaultValues, `config: {listen: {tls: {enabled: true}}}`, "config.listen.tls.cert_file:"},
		{defaultValues, `config: {upstream: {tls: {ca_file: ca/ca.crt}}}`, "config.upstream.tls.enabled:"},
		{loginValues, `config: {upstream: {shared_identity: false}}`, "config.upstream.shared_identity:"},
		{loginValues, `config: {upstream: {tls: {identities: [{subject: CN=a, cert_file: a/b, key_file: a/c}]}}}`, "config.listen.tls.client_ca_file:"},
		{sniValues, `config: {upstream: {tls: {cert_file: a/b, key_file: a/c}}}`, "config.upstream.tls.identities:"},
		{defaultValues, `config: {limits: {memory: 1GiB}}`, "resources.limits.memory:"},
		{defaultValues, `resources: {limits: {memory: 512M}}`, "resources.limits.memory:"},
		{defaultValues, `resources: {requests: {memory: 9.6Gi}}`, "resources.requests.memory:"},
		{defaultValues, `podLabels: {app.kubernetes.io/name: other}`, "podLabels:"},
		{defaultValues, `config: {rules: [{produce: {}}, {topics: [a]}]}`, "config.rules[1]:"},
		{defaultValues, `config: {rules: [{produce: {codec: auto, level: 1}}]}`, "config.rules[0].produce.level:"},
		{defaultValues, `config: {rules: [{fetch: {codec: gzip, level: 10}}]}`, "config.rules[0].fetch.level:"},
		{defaultValues, `config: {rules: [{produce: {codec: zstd, format: v1}}]}`, "config.rules[0].produce.format:"},
		{defaultValues, `config: {rules: [{fetch: {codec: auto, accept: []}}]}`, "config.rules[0].fetch.codec:"},
		{defaultValues, `config: {rules: [{topics: [a], fetch: {min_bytes: 1KiB, max_wait: 1s}}]}`, "config.rules[0].fetch.min_bytes:"},
	} {
		_, err := proc.Output(exec.Command("helm", helmArgs(t, c.base, c.values)...))
		if err == nil || !strings.Contains(err.Error(), c.key) {
			t.Errorf("%s: got error %v, want one about %s", c.values, err, c.key)
		}
	}
}

// The schema refuses what it does not list, so a new key of kproxy's must be added there.
func TestHelmSchemaHasEveryDocumentedKey(t *testing.T) {
	t.Parallel()
	schema := manifest.Parse(t, fileText(t, helmChart+"/values.schema.json"))[0]
	setByChart := []string{"upstream.brokers", "listen.address", "admin.address", "routing.advertised_port"}
	rows := regexp.MustCompile("(?m)^\\| `([a-z_\\[\\]]+\\.[a-z_.\\[\\]]+)` \\|").FindAllStringSubmatch(fileText(t, "../docs/configuration.md"), -1)
	wantEqual(t, "keys were found", len(rows) > len(setByChart), true)
	for _, row := range rows {
		node := schema.At("properties", "config")
		for name := range strings.SplitSeq(row[1], ".") {
			name, isList := strings.CutSuffix(name, "[]")
			if node = node.At("properties", name); isList {
				node = node.At("items")
			}
			if definition, ok := strings.CutPrefix(node.At("$ref").String(), "#/definitions/"); ok {
				node = schema.At("definitions", definition)
			}
		}
		if node.Value == nil && !slices.Contains(setByChart, row[1]) {
			t.Errorf("values.schema.json lacks config.%s", row[1])
		}
	}
}
