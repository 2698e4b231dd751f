package applications

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"

	"breakwater.dev/breakwater/test/applications/bed"
	"breakwater.dev/breakwater/test/harness"
)

// A kind is one whose objects hold a single value, in field.message.
type kind struct {
	name          string
	resource      schema.GroupVersionResource
	field         string
	clusterScoped bool
}

var (
	configMaps = kind{name: "ConfigMap", resource: schema.GroupVersionResource{Version: "v1", Resource: "configmaps"}, field: "data"}
	secrets    = kind{name: "Secret", resource: schema.GroupVersionResource{Version: "v1", Resource: "secrets"}, field: "data"}
)

type object struct {
	kind kind
	name string
}

func (o object) String() string { return o.kind.name + "/" + o.name }

// A side is one of a scene's two Argo CDs.
type side struct {
	*bed.ArgoCD
	scene   *scene
	way     string
	cluster *bed.Cluster
	// destination is the namespace that it deploys to.
	destination string
	nudged      map[string]time.Time
}

// named returns this side's name for an object or an Application. The sides share a control plane.
func (d *side) named(name string) string { return d.destination + "-" + name }

func (d *side) render(objects map[object]string) string {
	var documents []string
	for o, value := range objects {
		documents = append(documents, fmt.Sprintf("---\napiVersion: %s\nkind: %s\nmetadata: {name: %s}\n%s: {message: %s}\n",
			o.kind.resource.GroupVersion(), o.kind.name, d.named(o.name), o.kind.field, value))
	}
	slices.Sort(documents)
	return strings.Join(documents, "")
}

func (d *side) objects(k kind) dynamic.ResourceInterface {
	client := d.cluster.ControlPlane.Dynamic.Resource(k.resource)
	if k.clusterScoped {
		return client
	}
	return client.Namespace(d.destination)
}

// live returns nil for an object that does not exist.
func (d *side) live(o object) *unstructured.Unstructured {
	live, err := d.objects(o.kind).Get(d.scene.Context(), d.named(o.name), metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return nil
	}
	harness.Must(d.scene, err)
	return live
}

func (d *side) overwrite(o object, value string) {
	patch := fmt.Appendf(nil, `{%q: {"message": %q}}`, o.kind.field, value)
	if _, err := d.objects(o.kind).Patch(d.scene.Context(), d.named(o.name), types.MergePatchType, patch, metav1.PatchOptions{}); !apierrors.IsNotFound(err) {
		harness.Must(d.scene, err)
	}
}

// tryDelete lets Breakwater's hold refuse, and nothing else.
func (d *side) tryDelete(app string) {
	err := d.Client().Delete(d.scene.Context(), d.named(app), metav1.DeleteOptions{})
	if held := err != nil && d == d.scene.through && strings.Contains(err.Error(), "breakwater-hold"); !held && !apierrors.IsNotFound(err) {
		harness.Must(d.scene, err)
	}
}

// nudge stands in for the passing of time: Argo CD compares an Application again, and a refused delete is repeated.
func (d *side) nudge(app string) {
	if d.nudged == nil {
		d.nudged = map[string]time.Time{}
	}
	last, seen := d.nudged[app]
	interval := bed.RefreshInterval
	if live, _ := d.Get(d.named(app)); live.Refreshing() || live.Status.OperationState.Phase == "Running" {
		interval *= 4 // On a slow machine, more work would not help.
	}
	if seen && time.Since(last) < interval {
		return
	}
	d.nudged[app] = time.Now()
	if !seen {
		return
	}
	if slices.Contains(d.scene.deleted, app) {
		d.tryDelete(app)
	}
	d.Refresh(d.named(app))
}

// An outcome is what has become of one Application. It is empty for one that has gone with all its objects.
type outcome struct {
	Sync, Health string
	Conditions   []string
	// Statuses is what the Application says of each object, and Objects holds the live values.
	Statuses, Objects map[string]string
}

func (d *side) observe(apps ...string) map[string]outcome {
	outcomes := map[string]outcome{}
	for _, name := range apps {
		app, _ := d.Get(d.named(name))
		got := outcome{Sync: app.Status.Sync.Status, Health: app.Status.Health.Status, Statuses: map[string]string{}, Objects: map[string]string{}}
		if app.Status.OperationState.Phase == "Running" {
			got.Sync += ", and syncing"
		}
		for _, condition := range app.Status.Conditions {
			got.Conditions = append(got.Conditions, condition.Type+": "+condition.Message)
		}
		for _, resource := range app.Status.Resources {
			got.Statuses[resource.Kind+"/"+strings.TrimPrefix(resource.Name, d.named(""))] = resource.Status
		}
		for o, owner := range d.scene.owners {
			if owner != name {
				continue
			}
			if live := d.live(o); live != nil {
				got.Objects[o.String()], _, _ = unstructured.NestedString(live.Object, o.kind.field, "message")
			}
		}
		outcomes[name] = got
	}
	return outcomes
}

// follows returns an error unless the Applications are as Git says, and nudges those that are not.
func (d *side) follows(apps ...string) (err error) {
	observed := d.observe(apps...)
	for _, app := range apps {
		want := outcome{Statuses: map[string]string{}, Objects: map[string]string{}}
		for o, value := range d.scene.git[app] {
			want.Sync, want.Statuses[o.String()], want.Objects[o.String()] = "Synced", "Synced", value
		}
		if !cmp.Equal(want, observed[app], cmpopts.IgnoreFields(want, "Health")) {
			d.nudge(app)
			err = errors.Join(err, fmt.Errorf("%s, %s is %+v, and Git has %v", d.way, app, observed[app], want.Objects))
		} else {
			delete(d.nudged, app)
		}
	}
	return err
}
