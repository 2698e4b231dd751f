package manifest

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"breakwater.dev/breakwater/internal/diagnose"
)

const (
	secretYAML  = "apiVersion: v1\nkind: Secret\nmetadata:\n  name: a\nstringData:\n  key: |\n    one/\n    two\n"
	serviceYAML = "apiVersion: v1\nkind: Service\nmetadata: {name: b}\nspec: {ports: [{port: 443}]}\n"
	secretJSON  = `{"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "a"}, "stringData": {"key": "one\/\ntwo\n"}}`
	serviceJSON = `{"kind": "Service", "apiVersion": "v1", "metadata": {"name": "b", "labels": null}, "spec": {"ports": [{"port": 443}]}}`
	stream      = secretYAML + "---\n" + serviceYAML
)

func mustRead(t *testing.T, text string) *Set {
	t.Helper()
	set, err := Read(strings.NewReader(text), "-")
	if err != nil {
		t.Fatal(err)
	}
	return set
}

func TestFilesAsPeopleSaveThem(t *testing.T) {
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(strings.ReplaceAll(stream, "\n", "\r\n"))
	if err != nil {
		t.Fatal(err)
	}
	item := func(text string) string {
		return "- " + strings.ReplaceAll(strings.TrimSuffix(text, "\n"), "\n", "\n  ") + "\n"
	}
	for name, c := range map[string]struct {
		text  string
		lines [2]int
	}{
		"clean":           {stream, [2]int{1, 10}},
		"CRLF":            {strings.ReplaceAll(stream, "\n", "\r\n"), [2]int{1, 10}},
		"UTF-16":          {utf16, [2]int{1, 10}},
		"joined BOMs":     {byteOrderMark + secretYAML + byteOrderMark + "---\n" + serviceYAML, [2]int{1, 10}},
		"empty documents": {"%YAML 1.1\n---\n# nothing\n--- # Source\n\n" + stream + "...\n---\nnull\n---", [2]int{6, 15}},
		"Helm's preamble": {"Pulled: example.com/chart:1\nDigest: sha256:0\n---\n" + stream, [2]int{4, 13}},
		"List":            {"apiVersion: v1\nitems:\n" + item(secretYAML) + item(serviceYAML) + "kind: List\n", [2]int{3, 11}},
		"indented List":   {"kind: List\nitems: # two\n\n  " + strings.ReplaceAll(item(secretYAML)+"# next\n"+item(serviceYAML), "\n", "\n  "), [2]int{4, 13}},
		"miscased List":   {"apiVersion: v1\nkind: ' list '\nitems:\n" + item(secretYAML) + item(serviceYAML), [2]int{4, 12}},
		"shared anchors":  {"kind: List\nitems:\n" + item(strings.Replace(secretYAML, "v1", "&v v1", 1)) + item(strings.Replace(serviceYAML, "v1", "*v", 1)), [2]int{3, 11}},
		"flow List":       {"{kind: List, items: [\n" + strings.Replace(secretJSON, `\/`, "/", 1) + ",\n" + serviceJSON + "]}", [2]int{2, 3}},
		"JSON List":       {"{\"items\": [\n" + secretJSON + ",\n\n" + serviceJSON + "],\n\"kind\": \"LIST\"}", [2]int{2, 4}},
		"miscased kind":   {strings.Replace(stream, "kind: Service", "kind: 'service '", 1), [2]int{1, 10}},
		"JSON lines":      {secretJSON + "\n\n" + serviceJSON, [2]int{1, 3}},
		"JSON in YAML":    {secretJSON + " # note\n--- " + serviceJSON, [2]int{1, 2}},
		"JSON array":      {"[" + secretJSON + "," + serviceJSON + "]", [2]int{1, 1}},
		"typed list":      {secretYAML + "---\napiVersion: v1\nkind: ServiceList\nitems:\n- {metadata: {name: b}, spec: {ports: [{port: 443}]}}\n", [2]int{1, 13}},
	} {
		t.Run(name, func(t *testing.T) {
			set := mustRead(t, c.text)
			if drifts := Compare(mustRead(t, stream), set); len(drifts) > 0 || set.Objects != 2 {
				t.Fatalf("%d objects, which differ from the clean file: %+v", set.Objects, drifts)
			}
			for i, line := range c.lines {
				if want := fmt.Sprint("stdin:", line); set.objects[i].File != want {
					t.Errorf("object %d: want %s, got %s", i, want, set.objects[i].File)
				}
			}
		})
	}
}

func TestErrorsNameTheLine(t *testing.T) {
	for _, c := range []struct{ text, want string }{
		{"", "no Kubernetes objects"},
		{stream + "---\nkind: Secret\ndata:\n\ta: hunter2\n", "stdin:17: invalid YAML"},
		{stream + "---\nkind: Secret\npassword: *hunter2\n", "stdin:15: invalid YAML: unknown anchor"},
		{"kind: Secret\nname: {{ hunter2 }}\n", "render it first"},
		{secretYAML + serviceYAML, `stdin:10: a second "kind"`},
		{secretJSON + "\n\n{\n\"kind\": \"Secret\"\n\"b\": 1}", "stdin:5: invalid JSON"},
		{secretJSON[:40], "stdin:1: invalid JSON"},
		{stream + "---\nError from hunter2\n", "stdin:15: expected a Kubernetes object"},
		{"apiVersion: v1\nkind: List\nitems:\n- {}\n- {apiVersion: v1}\n", "stdin:5: the object has no kind"},
		{stream + "# caf\xe9\n", "stdin:14: not UTF-8"},
		{secretYAML + "---\n" + strings.Replace(serviceYAML, "443", "hunter2", 1), "stdin:10: Service b: cannot read the object"},
		{"kind: List\nitems:\n- {apiVersion: v1, kind: Secret}\n- kind: Secret\n  data:\n  \ta: hunter2\n", "stdin:6: invalid YAML"},
		{"```yaml\n" + stream + "```\n", "Markdown fence"},
		{strings.Replace(stream, ": ", ":\u00a0", 1), "no-break space"},
		{strings.ReplaceAll(stream, "  ", "\t"), "not tabs"},
		{"kind: List\nitems: hunter2\n", "stdin:1: items must be a list"},
	} {
		_, _, err := Plan(strings.NewReader(c.text), "-")
		if err == nil || !strings.Contains(err.Error(), c.want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%q: want an error with %q and no value, got %v", c.text, c.want, err)
		}
	}
}

func TestFolder(t *testing.T) {
	dir := t.TempDir()
	for name, text := range map[string]string{"a.YML": secretYAML, "deep/b.json": serviceJSON, "README.md": "*", ".git/c.yaml": "*"} {
		path := filepath.Join(dir, name)
		if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	// A folder behind a link is read, and a link back up is no loop.
	elsewhere := filepath.Join(t.TempDir(), "deep")
	deep := filepath.Join(dir, "deep")
	if err := errors.Join(os.Rename(deep, elsewhere), os.Symlink(elsewhere, deep), os.Symlink(dir, filepath.Join(elsewhere, "up"))); err != nil {
		t.Fatal(err)
	}
	set, err := Read(nil, dir)
	if err != nil || len(Compare(set, mustRead(t, stream))) > 0 {
		t.Fatalf("got %+v, %v", set, err)
	}
}

func TestCompare(t *testing.T) {
	object := func(name, spec string) string {
		return fmt.Sprintf("{apiVersion: example.com/v1, kind: Thing, metadata: {name: %s}, spec: %s}\n---\n", name, spec)
	}
	first := object("same", "{a: 1, b: 2}") + object("changed", `{a/b~: x, list: [1, 2], grown: [1], gone: x, big: 9007199254740993, type: "1"}`) + object("old", "{}")
	second := object("new", "{}") + object("changed", `{a/b~: z, list: [1, 3], grown: [1, 2], big: 9007199254740992, type: 1}`) + object("same", "{b: 2.0, a: 1}")
	var got []string
	for _, drift := range Compare(mustRead(t, first), mustRead(t, second)) {
		got = append(got, fmt.Sprint(drift.Object.Name, drift.Fields, drift.OnlyOnce))
	}
	want := []string{"changed[/spec/a~1b~0 /spec/big /spec/gone /spec/grown /spec/list/1 /spec/type] false", "old[] true", "new[] true"}
	if !slices.Equal(got, want) {
		t.Errorf("want %q, got %q", want, got)
	}
}

func FuzzRead(f *testing.F) {
	for _, seed := range []string{stream, secretJSON + serviceJSON, "[[null]]", "kind: List\nitems: [1]", "{} #", "---\n\u00a0\n\v"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		set, err := Read(strings.NewReader(text), "-")
		if err != nil {
			return
		}
		_, _, _ = Plan(strings.NewReader(text), "-")
		if drifts := Compare(set, set); len(drifts) > 0 {
			t.Errorf("a file differs from itself: %+v", drifts)
		}
	})
}

func findingsIn(t *testing.T, text string) (names []string, notes string) {
	t.Helper()
	state, contents, err := Plan(strings.NewReader(text), "-")
	if err != nil {
		t.Fatal(err)
	}
	state.Coverage.Read(diagnose.InputManifests)
	for _, finding := range diagnose.Run(state).Findings {
		names = append(names, finding.Rule)
	}
	return names, strings.Join(contents.Notes, "\n")
}

func TestWhatPeopleRender(t *testing.T) {
	const (
		crd     = "{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: a.g}, spec: {group: g, versions: [{name: v1, served: true}]}}\n"
		api     = "{apiVersion: apiregistration.k8s.io/v1, kind: APIService, metadata: {name: v1.g}, spec: {group: g, version: v1, service: {name: s}}}\n"
		webhook = "{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingWebhookConfiguration, metadata: {name: stack-admission}, " +
			"webhooks: [{name: w, clientConfig: {service: {name: s}}, rules: [{resources: [rules]}]}]}\n---\n"
		job  = "{apiVersion: batch/v1, kind: Job, metadata: {name: j}, spec: {template: {spec: {containers: [{args: [%s]}]}}}}"
		role = "{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: r}, rules: [{resources: [validatingwebhookconfigurations], %s}]}"
	)
	for name, c := range map[string]struct{ text, findings, note string }{
		"a removed version, and the rest":   {strings.Replace(api, "io/v1", "io/v1beta1", 1) + "---\n" + crd, "removed-api-version shadowed-crd", ""},
		"a removed CRD is not misread":      {api + "---\n" + strings.Replace(crd, "io/v1", "io/v1beta1", 1), "removed-api-version", ""},
		"a removed kind that no rule reads": {"{apiVersion: policy/v1beta1, kind: PodSecurityPolicy, metadata: {name: p}}", "removed-api-version", ""},
		"a beta that is served":             {"{apiVersion: admissionregistration.k8s.io/v1beta1, kind: MutatingAdmissionPolicy, metadata: {name: p}}", "", ""},
		"a miscased List":                   {"apiVersion: v1\nkind: list\nitems:\n- " + crd + "- " + api, "shadowed-crd", `stdin:1: reading a document with items as a List`},
		"a List with miscased items":        {crd + "---\napiVersion: v1\nkind: List\nItems:\n- " + api, "", `stdin:3: ignoring a List that has no "items"`},
		"a miscased kind":                   {crd + "---\n" + strings.Replace(api, "APIService", "ApiService", 1), "shadowed-crd", `stdin:3: reading the object as`},
		"a later object replaces":           {crd + "---\n" + api + "---\n" + strings.Replace(crd, "true", "false", 1), "", ""},
		"a port with a point":               {strings.Replace(serviceJSON, "443", "443.0", 1), "", ""},
		"an empty caBundle":                 {webhook, "webhook-certificate", ""},
		"filled by a Job":                   {webhook + fmt.Sprintf(job, "patch, --webhook-name=stack-admission"), "", ""},
		"a Job for another webhook":         {webhook + fmt.Sprintf(job, "patch, --webhook-name=other"), "webhook-certificate", ""},
		"filled by its controller":          {webhook + fmt.Sprintf(role, "verbs: [update], resourceNames: [stack-admission]"), "", ""},
		"a role for another webhook":        {webhook + fmt.Sprintf(role, "verbs: [update], resourceNames: [other]"), "webhook-certificate", ""},
		"a role that only reads":            {webhook + fmt.Sprintf(role, "verbs: [get]"), "webhook-certificate", ""},
	} {
		findings, notes := findingsIn(t, c.text)
		if strings.Join(findings, " ") != c.findings || !strings.HasPrefix(notes, c.note) || c.note == "" && notes != "" {
			t.Errorf("%s: want %q and the note %q, got %q and %q", name, c.findings, c.note, findings, notes)
		}
	}
}

func TestALargeListIsReadOneItemAtATime(t *testing.T) {
	const items = 400
	data := strings.Repeat("x", 20_000)
	for form, text := range map[string]string{
		"YAML": "items:\n" + strings.Repeat("- apiVersion: v1\n  kind: ConfigMap\n  data: {a: "+data+"}\n", items) + "kind: List\n",
		"JSON": `{"items": [` + strings.Repeat(`{"apiVersion": "v1", "kind": "ConfigMap", "data": {"a": "`+data+`"}},`, items) + `null], "kind": "List"}`,
	} {
		liveHeap := func() int {
			var stats runtime.MemStats
			runtime.GC()
			runtime.ReadMemStats(&stats)
			return int(stats.HeapAlloc)
		}
		before, seen, held := liveHeap(), 0, 0
		_, err := walk(strings.NewReader(text), []string{"-"}, func(object) error {
			if seen++; seen == items/2 {
				held = liveHeap() - before
			}
			return nil
		})
		if runtime.KeepAlive(text); err != nil || seen != items || held > len(text)*3/2 {
			t.Errorf("%s: %d items, with %d bytes held for a file of %d: %v", form, seen, held, len(text), err)
		}
	}
}
