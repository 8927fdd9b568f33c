//go:build e2e

package e2e

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"kproxy/e2e/internal/kube"
	"kproxy/e2e/internal/manifest"
)

// One test owns the API server, so that its memory is free again for the rest of the run.
func TestKubernetes(t *testing.T) {
	t.Parallel()
	server := kube.Start(t)
	for name, test := range map[string]func(*testing.T, kube.Namespace){
		"chart from ClusterIP":    func(t *testing.T, ns kube.Namespace) { changeServiceType(t, ns, "ClusterIP", "LoadBalancer") },
		"chart from LoadBalancer": func(t *testing.T, ns kube.Namespace) { changeServiceType(t, ns, "LoadBalancer", "ClusterIP") },
		"chart with Secrets":      upgradeChartWithSecrets,
		"kustomize":               applyKustomizeExample,
		"unrestricted pod":        refuseUnrestrictedPod,
	} {
		// In turn: parallel ones would queue behind the whole suite, with the server up.
		t.Run(name, func(t *testing.T) { test(t, server.Restricted(t)) })
	}
}

func helmDeploy(t *testing.T, ns kube.Namespace, verb, base, overrides string) {
	t.Helper()
	ns.Run(t, "helm", append([]string{verb}, releaseArgs(t, base, overrides)...)...)
}

func changeServiceType(t *testing.T, ns kube.Namespace, from, to string) {
	ranges := map[string]string{"LoadBalancer": "[10.1.0.0/16]", "ClusterIP": ""}
	for _, step := range []struct{ verb, serviceType string }{{"install", from}, {"upgrade", to}} {
		helmDeploy(t, ns, step.verb, defaultValues, `
config: {routing: {advertised_host: kproxy.example.com}}
service: {type: `+step.serviceType+`, externalTrafficPolicy: Local, loadBalancerSourceRanges: [10.1.0.0/16]}`)
		service := ns.Get(t, "service", "kproxy").At("spec")
		wantEqual(t, "type", service.At("type").String(), step.serviceType)
		wantEqual(t, "source ranges", service.At("loadBalancerSourceRanges").String(), ranges[step.serviceType])
		wantEqual(t, "ports", strings.Join(service.At("ports").Each("port"), " "), "9192 9193 9194 9195")
	}
	deployment := ns.Get(t, "deployment", "kproxy")
	wantGeneration(t, deployment, "1")
	wantAdmitted(t, ns, deployment)
}

func upgradeChartWithSecrets(t *testing.T, ns kube.Namespace) {
	// The server lacks the Prometheus Operator's kinds.
	const values = `
serviceMonitor: {enabled: false}
prometheusRule: {enabled: false}
env: [{name: NODE, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}]
envFrom: [{secretRef: {name: site}}]
`
	helmDeploy(t, ns, "install", sniValues, values)
	helmDeploy(t, ns, "upgrade", sniValues, values+`config: {routing: {host_template: "b{id}.${DOMAIN}"}}`)
	deployment := ns.Get(t, "deployment", "kproxy")
	wantGeneration(t, deployment, "2")
	container := deployment.At("spec", "template", "spec", "containers", "kproxy")
	wantEqual(t, "env", container.At("env", "NODE", "valueFrom", "fieldRef", "fieldPath").String(), "spec.nodeName")
	wantEqual(t, "envFrom", strings.Join(container.At("envFrom").Each("secretRef"), " "), "map[name:site]")
	wantAdmitted(t, ns, deployment)
}

func applyKustomizeExample(t *testing.T, ns kube.Namespace) {
	dir := t.TempDir()
	if err := os.CopyFS(dir, os.DirFS("../deploy/kustomize")); err != nil {
		t.Fatal(err)
	}
	ns.Run(t, "kubectl", "apply", "-k", dir)

	path := filepath.Join(dir, "kproxy.yaml")
	edited := relocated(t, fileText(t, path), "codec: zstd", "codec: lz4")
	if err := os.WriteFile(path, []byte(edited), 0o600); err != nil {
		t.Fatal(err)
	}
	ns.Run(t, "kubectl", "apply", "-k", dir)
	wantEqual(t, "configuration", ns.Get(t, "configmap", "kproxy-sidecar").At("data", "kproxy.yaml").String(), edited)
	brokers := ns.Get(t, "statefulset", "kafka")
	wantGeneration(t, brokers, "1")
	wantAdmitted(t, ns, brokers)
}

// Without this, the other pods might be admitted only because nothing is enforced.
func refuseUnrestrictedPod(t *testing.T, ns kube.Namespace) {
	err := dryRunPod(t, ns, manifest.Parse(t, "spec: {template: {spec: {containers: [{name: kproxy, image: kproxy}]}}}")[0])
	if err == nil || !strings.Contains(err.Error(), `violates PodSecurity "restricted`) {
		t.Errorf("got error %v, want a violation of the restricted profile", err)
	}
}

// wantGeneration counts the changes to a workload's spec: a new pod template restarts its pods.
func wantGeneration(t *testing.T, workload manifest.Node, want string) {
	t.Helper()
	wantEqual(t, "generation", workload.At("metadata", "generation").String(), want)
}

func wantAdmitted(t *testing.T, ns kube.Namespace, workload manifest.Node) {
	t.Helper()
	if err := dryRunPod(t, ns, workload); err != nil {
		t.Error(err)
	}
}

// dryRunPod submits the Pod that a workload's controller would, since a profile is enforced only on Pods.
func dryRunPod(t *testing.T, ns kube.Namespace, workload manifest.Node) error {
	t.Helper()
	template := workload.At("spec", "template")
	spec := map[string]any{}
	for key, node := range template.At("spec").Map() {
		spec[key] = node.Value
	}
	volumes, _ := spec["volumes"].([]any)
	for _, claim := range workload.At("spec", "volumeClaimTemplates").Items() {
		name := claim.At("metadata", "name").String()
		volumes = append(volumes, map[string]any{"name": name, "persistentVolumeClaim": map[string]any{"claimName": name}})
	}
	spec["volumes"] = volumes
	metadata := map[string]any{"name": "pod", "labels": template.At("metadata", "labels").Value, "annotations": template.At("metadata", "annotations").Value}
	return ns.Create(t, map[string]any{"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}, "--dry-run=server")
}
