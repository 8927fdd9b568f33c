package main

import (
	"bytes"
	"encoding/json"
	"image"
	"os"
	"regexp"
	"strings"
	"testing"
)

// file is what Grafana reads, in types that share nothing with the SDK.
type file struct {
	UID        string
	Inputs     json.RawMessage `json:"__inputs"`
	Templating struct {
		List []struct {
			Type, Name, Query string
			Datasource        source
		}
	}
	Panels []filePanel
}

type source struct{ UID string }

type filePanel struct {
	ID                       int
	Type, Title, Description string
	Datasource               source
	GridPos                  struct{ X, Y, W, H int }
	FieldConfig              struct {
		Defaults struct {
			Unit       string
			Thresholds struct{ Steps []struct{ Color string } }
		}
	}
	Targets []struct {
		Expr       string
		Datasource source
	}
}

func committed(t *testing.T) (data []byte, f file) {
	t.Helper()
	data, err := os.ReadFile(output)
	if err == nil {
		err = json.Unmarshal(data, &f)
	}
	if err != nil {
		t.Fatal(err)
	}
	if len(f.Panels) == 0 {
		t.Fatal("no panels")
	}
	return data, f
}

func TestTheCommittedFileIsCurrent(t *testing.T) {
	want, err := render()
	if err != nil {
		t.Fatal(err)
	}
	if got, _ := committed(t); !bytes.Equal(got, want) {
		t.Errorf("%s is out of date: go run -C deploy/grafana .", output)
	}
}

func TestItCanBeProvisionedAsItIs(t *testing.T) {
	_, f := committed(t)
	if f.UID != "kproxy" {
		t.Errorf("the uid is %q; users' links depend on it", f.UID)
	}
	if f.Inputs != nil {
		t.Error("it has __inputs, which provisioning does not fill in")
	}
	if v := f.Templating.List[0]; v.Type != "datasource" || v.Name != "datasource" || v.Query != "prometheus" {
		t.Errorf("the first variable is %+v, want the data source", v)
	}
	want := func(what string, s source) {
		if s.UID != "${datasource}" {
			t.Errorf("%q uses the data source %q", what, s.UID)
		}
	}
	for _, v := range f.Templating.List {
		if v.Type == "query" {
			want(v.Name, v.Datasource)
		}
	}
	for _, p := range f.Panels {
		for _, target := range p.Targets {
			want(p.Title, p.Datasource)
			want(p.Title, target.Datasource)
		}
	}
}

func TestQueriesFollowTheVariables(t *testing.T) {
	selector := regexp.MustCompile(`\b(up|(kproxy|process|go)_\w+)\b({[^}]*})?`)
	window := regexp.MustCompile(`\[[^]]*]`)
	_, f := committed(t)
	for _, p := range f.Panels {
		for _, target := range p.Targets {
			for _, s := range selector.FindAllString(target.Expr, -1) {
				if !strings.Contains(s, `job=~"$job"`) || !strings.Contains(s, `instance=~"$instance"`) {
					t.Errorf("%q: %s ignores $job or $instance", p.Title, s)
				}
			}
			for _, w := range window.FindAllString(target.Expr, -1) {
				if w != "[$__rate_interval]" && w != "[$__range]" {
					t.Errorf("%q has the fixed window %s", p.Title, w)
				}
			}
			if p.Type == "timeseries" && strings.Contains(target.Expr, "_total") && !strings.Contains(target.Expr, "[$__rate_interval]") {
				t.Errorf("%q draws a counter without $__rate_interval", p.Title)
			}
		}
	}
}

func TestEveryPanelExplainsItself(t *testing.T) {
	_, f := committed(t)
	for _, p := range f.Panels {
		if p.Type != "row" && (p.Title == "" || p.Description == "" || p.FieldConfig.Defaults.Unit == "" || len(p.Targets) == 0) {
			t.Errorf("panel %d, %q, lacks a title, description, unit or query", p.ID, p.Title)
		}
	}
}

func TestMissingNumbersLookNeitherGoodNorBad(t *testing.T) {
	_, f := committed(t)
	for _, p := range f.Panels {
		if p.Type != "stat" {
			continue
		}
		if base := p.FieldConfig.Defaults.Thresholds.Steps[0].Color; base != "text" && base != "blue" {
			t.Errorf("%q is %s when it has no data", p.Title, base)
		}
	}
}

func TestPanelsHavePlacesAndIDsOfTheirOwn(t *testing.T) {
	area := func(p filePanel) image.Rectangle {
		return image.Rect(0, 0, p.GridPos.W, p.GridPos.H).Add(image.Pt(p.GridPos.X, p.GridPos.Y))
	}
	_, f := committed(t)
	for i, p := range f.Panels {
		if area(p).Empty() || area(p).Max.X > gridWidth {
			t.Errorf("%q is at %v, off the grid", p.Title, area(p))
		}
		for _, earlier := range f.Panels[:i] {
			if area(p).Overlaps(area(earlier)) || p.ID == earlier.ID {
				t.Errorf("%q and %q share a place or an id", p.Title, earlier.Title)
			}
		}
	}
}
