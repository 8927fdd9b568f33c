//go:build e2e

package e2e

import (
	"strings"
	"testing"

	"kproxy/e2e/internal/kafka"
	"kproxy/e2e/internal/manifest"
)

// kustomized returns the StatefulSet's pod and its kproxy's configuration,
// which TestSidecarsSendClientsToEachOther runs.
func kustomized(t *testing.T) (pod manifest.Node, config string) {
	t.Helper()
	objects := manifest.Render(t, "kustomize", "build", "../deploy/kustomize")
	return manifest.Find(t, objects, "StatefulSet", "kafka").At("spec", "template", "spec"),
		manifest.Find(t, objects, "ConfigMap", "kproxy-sidecar").At("data", "kproxy.yaml").String()
}

func TestKustomizedSidecarNeverGatesItsBroker(t *testing.T) {
	t.Parallel()
	pod, config := kustomized(t)
	wantAccepted(t, config)
	sidecar := pod.At("initContainers", "kproxy")
	wantEqual(t, "restartPolicy", sidecar.At("restartPolicy").String(), "Always")
	for _, gate := range []string{"startupProbe", "readinessProbe", "lifecycle"} {
		wantEqual(t, gate, sidecar.At(gate).String(), "")
	}
	wantReloadable(t, pod, sidecar, "kproxy-sidecar")
	wantRestricted(t, pod, sidecar)
	wantRestricted(t, pod, pod.At("containers", "kafka"))
}

func TestKustomizedBrokerSettingsPassKafkasSetup(t *testing.T) {
	t.Parallel()
	pod, _ := kustomized(t)
	broker := pod.At("containers", "kafka")
	wantEqual(t, "image", broker.At("image").String(), "apache/kafka:"+string(kafka.Latest))
	addresses := strings.NewReplacer("$(POD_NAME).kafka.$(POD_NAMESPACE).svc", "127.0.0.2",
		"kafka-0.kafka", "127.0.0.2", "kafka-1.kafka", "127.0.0.3", "kafka-2.kafka", "127.0.0.4")
	env := map[string]string{}
	for _, variable := range broker.At("env").Items() {
		env[variable.At("name").String()] = addresses.Replace(variable.At("value").String())
	}
	env["KAFKA_NODE_ID"], env["KAFKA_LOG_DIRS"] = "0", t.TempDir()
	kafka.Latest.ImageSetup(t, env)
}
