package upstream

import (
	"context"
	"errors"
	"net/http"
	"sync"

	"github.com/spf13/pflag"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes/scheme"
	toolscache "k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"
	apiregistrationv1 "k8s.io/kube-aggregator/pkg/apis/apiregistration/v1"

	"breakwater.dev/breakwater/internal/cluster"
	"breakwater.dev/breakwater/internal/diagnose"
	"breakwater.dev/breakwater/internal/guard"
	"breakwater.dev/breakwater/internal/hotloop"
)

const guardOff = "off"

type guardOptions struct {
	retryWebhooks          choice[guard.RetryScope]
	protectKept            choice[guard.KeptPolicy]
	detectLoops, dampLoops bool
}

func (o *guardOptions) addFlags(flags *pflag.FlagSet) {
	o.retryWebhooks = oneOf(guard.RetryDryRuns, guardOff, guard.RetryDryRuns, guard.RetryAll)
	flags.Var(&o.retryWebhooks, "retry-webhooks",
		`Which requests to repeat when the API server could not call an admission webhook. "all" adds real writes, so a webhook's side effects may happen twice.`)
	o.protectKept = oneOf(guard.DenyKeptData, guardOff, guard.WarnKept, guard.DenyKeptData, guard.DenyKept)
	flags.Var(&o.protectKept, "protect-kept",
		`What to do about a delete of an object annotated helm.sh/resource-policy: keep. "deny-data" refuses Argo CD's delete of a Secret or a volume, and warns of the rest. "deny" refuses all, and a caller that deletes must then also be allowed to read.`)
	flags.BoolVar(&o.detectLoops, "detect-hot-loops", true, "Report objects that are rewritten without end.")
	flags.BoolVar(&o.dampLoops, "damp-hot-loops", false, "Answer a caller that keeps such a loop going with 429, so that it writes that object once in 2 s.")
}

// guards holds the write guards of one upstream. One that is off is nil.
type guards struct {
	retry *guard.WebhookRetry
	kept  *guard.KeptObjects
	loops *guard.Loops
}

// guard wraps next in the guards that are on.
//
// The retry is innermost, so that the other two see a repeated request once, and
// a delete that has been pinned to its object stays pinned when it is repeated.
func (u *instance) guard(ctx context.Context, next http.RoundTripper) (http.RoundTripper, error) {
	options := u.guardOptions
	config := guard.Config{PathPrefix: u.cluster.Server().Path, Metrics: u.metrics, Log: klog.FromContext(ctx)}

	if options.retryWebhooks.value != guardOff {
		u.guards.retry = guard.NewWebhookRetry(config, options.retryWebhooks.value)
		next = u.guards.retry.Wrap(next)
	}
	if options.protectKept.value != guardOff {
		u.guards.kept = guard.NewKeptObjects(config, options.protectKept.value)
		next = u.guards.kept.Wrap(next)
	}
	if options.detectLoops {
		policy := guard.WarnLoops
		if options.dampLoops {
			policy = guard.DampLoops
		}
		detector := hotloop.NewDetector()
		types, err := builtInTypes()
		if err := errors.Join(err, u.watchForLoops(detector)); err != nil {
			return nil, err
		}
		u.guards.loops = guard.NewLoops(config, policy, detector, types)
		next = u.guards.loops.Wrap(next)
	}
	return next, nil
}

// builtInTypes is shared by all clusters, since it takes 100 kB.
var builtInTypes = sync.OnceValues(func() (*runtime.Scheme, error) {
	types := runtime.NewScheme()
	return types, errors.Join(scheme.AddToScheme(types), apiextensionsv1.AddToScheme(types), apiregistrationv1.AddToScheme(types))
})

// watchForLoops shows the detector each change to a webhook configuration, a CRD or an APIService.
func (u *instance) watchForLoops(detector *hotloop.Detector) error {
	if u.Findings == nil {
		return nil
	}
	u.cluster.CRDs.OnEvent(func(event cluster.CRDEvent) {
		if event.Whole != nil {
			detector.Changed(hotloop.CRDs(), event.Whole)
		}
	})
	webhooks := u.informers.Admissionregistration().V1()
	for kind, informer := range map[hotloop.Kind]toolscache.SharedIndexInformer{
		hotloop.ValidatingWebhooks(): webhooks.ValidatingWebhookConfigurations().Informer(),
		hotloop.MutatingWebhooks():   webhooks.MutatingWebhookConfigurations().Informer(),
		hotloop.APIServices():        u.cluster.APIServices,
	} {
		_, err := informer.AddEventHandler(toolscache.ResourceEventHandlerFuncs{UpdateFunc: func(before, after any) {
			// A new list reports every object as updated.
			if object := after.(hotloop.Object); object.GetResourceVersion() != before.(hotloop.Object).GetResourceVersion() {
				detector.Changed(kind, object)
			}
		}})
		if err != nil {
			return err
		}
	}
	return nil
}

// observed returns what the guards have seen.
func (u *instance) observed() diagnose.Observed {
	var observed diagnose.Observed
	if u.guards.retry != nil {
		observed.WebhookFailures = u.guards.retry.Failures()
	}
	if u.guards.kept != nil {
		observed.KeptDeletes = u.guards.kept.Deletes()
	}
	if u.guards.loops != nil {
		observed.Loops = u.guards.loops.Current()
	}
	return observed
}
