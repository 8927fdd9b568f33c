//go:build e2e

package e2e

import (
	"fmt"
	"os/exec"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"kproxy/e2e/internal/manifest"
	"kproxy/e2e/internal/proc"
)

// containerFigure returns the bytes that kproxy check asks for.
func containerFigure(t *testing.T, config string) int64 {
	t.Helper()
	summary := wantAccepted(t, config)
	match := regexp.MustCompile(`give the container ([0-9.]+Mi)B`).FindStringSubmatch(summary)
	if match == nil {
		t.Fatalf("no figure in:\n%s", summary)
	}
	return quantity(t, match[1])
}

func quantity(t *testing.T, text string) int64 {
	t.Helper()
	digits := strings.TrimRight(text, "MGi")
	n, err := strconv.ParseFloat(digits, 64)
	if err != nil {
		t.Fatal(err)
	}
	return int64(n * map[string]float64{"": 1, "Mi": 1 << 20, "Gi": 1 << 30}[text[len(digits):]])
}

func wantRoomFor(t *testing.T, config string, size manifest.Node) {
	t.Helper()
	if got, want := quantity(t, size.String()), containerFigure(t, config); got < want {
		t.Errorf("the container has %d MiB, and kproxy check asks for %d MiB", got>>20, want>>20)
	}
}

func TestContainersHaveTheMemoryThatCheckAsksFor(t *testing.T) {
	t.Parallel()
	t.Run("helm", func(t *testing.T) {
		objects := manifest.Render(t, "helm", helmArgs(t, defaultValues, "")...)
		pod := manifest.Find(t, objects, "Deployment", "kproxy").At("spec", "template", "spec")
		wantRoomFor(t, helmConfig(t, objects), pod.At("containers", "kproxy", "resources", "limits", "memory"))
	})
	t.Run("kustomize", func(t *testing.T) {
		pod, config := kustomized(t)
		for _, kind := range []string{"requests", "limits"} {
			wantRoomFor(t, config, pod.At("initContainers", "kproxy", "resources", kind, "memory"))
		}
	})
	t.Run("compose", func(t *testing.T) {
		service := composeServices(t).At("kproxy")
		wantRoomFor(t, mounted(t, service, "/etc/kproxy/kproxy.yaml"), service.At("mem_limit"))
	})
	t.Run("systemd sets no limit", func(t *testing.T) {
		wantEqual(t, "limit", regexp.MustCompile(`(?m)^Memory(Max|High|Limit)=.*`).FindString(fileText(t, "../deploy/systemd/kproxy.service")), "")
	})
}

func TestHelmWarnsOfExactlyTheContainersBelowThatFigure(t *testing.T) {
	t.Parallel()
	// The counts make whole mebibytes, which check prints without rounding.
	for _, limits := range []string{`{memory: 100MiB}`, `{memory: 16MiB, max_connections: 1024}`} {
		config := "config: {limits: " + limits + "}\n"
		figure := containerFigure(t, helmConfig(t, manifest.Render(t, "helm", helmArgs(t, defaultValues, config)...)))
		sized := func(bytes int64) string { return config + fmt.Sprintf("resources: {limits: {memory: %d}}", bytes) }
		for bytes, want := range map[int64]bool{figure: false, figure - 1: true} {
			args := helmArgs(t, defaultValues, sized(bytes))
			args[slices.Index(args, "template")] = "install" // which alone prints the notes
			notes, err := proc.Output(exec.Command("helm", append(args, "--dry-run=client")...))
			if err != nil {
				t.Fatal(err)
			}
			wantEqual(t, limits+": warned", strings.Contains(notes, "WARNING: kproxy"), want)
		}
	}
}
