package connect

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/rest"

	"breakwater.dev/breakwater/internal/argocd"
)

// These two controllers, and their shards, apply what is in Git. The others would gain nothing from the front.
const (
	fluxSelector  = componentLabel + " in (kustomize-controller,helm-controller)"
	fluxContainer = "manager"
)

// Flux is one installation of Flux.
type Flux struct {
	installation
	controllers []workload
}

// FindFlux reads the installation in a namespace of the given cluster.
func FindFlux(ctx context.Context, config *rest.Config, namespace string) (*Flux, error) {
	found, err := newInstallation(config, namespace)
	if err != nil {
		return nil, err
	}
	f := &Flux{installation: found}
	if f.controllers, err = f.readControllers(ctx); err != nil {
		return nil, err
	}
	if len(f.controllers) == 0 {
		return nil, fmt.Errorf("found no Flux in the namespace %q (no Deployment with %s): check --namespace and --context", namespace, fluxSelector)
	}
	return f, nil
}

func (f *Flux) readControllers(ctx context.Context) (controllers []workload, err error) {
	list, err := f.client.AppsV1().Deployments(f.namespace).List(ctx, metav1.ListOptions{LabelSelector: fluxSelector})
	if err != nil {
		return nil, fmt.Errorf("finding Flux's controllers: %w", err)
	}
	for _, deployment := range list.Items {
		controllers = append(controllers, deploymentWorkload(deployment))
	}
	return controllers, nil
}

// FluxFront is a Breakwater as Flux is to see it.
type FluxFront struct {
	Server *url.URL
	CA     []byte
	// service is set if Server resolves only inside the cluster.
	service *types.NamespacedName
}

// FindFront describes the front behind a Service of the chart. ca may be nil.
func (f *Flux) FindFront(ctx context.Context, name types.NamespacedName, ca []byte) (FluxFront, error) {
	front, err := f.installation.FindFront(ctx, name, ca)
	return FluxFront{Server: &url.URL{Scheme: "https", Host: front.ServerName}, CA: front.CA, service: front.service}, err
}

// Check reads the schema through the front as one of the controllers, and says what it saw.
func (f *Flux) Check(ctx context.Context, front FluxFront) (saw string, err error) {
	ctx, stopForwarding := context.WithCancel(ctx)
	defer stopForwarding()
	config := &rest.Config{
		Host: front.Server.String(), TLSClientConfig: rest.TLSClientConfig{CAData: front.CA},
		UserAgent: "flux-check/" + fieldManager, WarningHandler: rest.NoWarnings{},
	}
	if front.service != nil {
		pods, err := f.readyPods(ctx, *front.service)
		if err != nil {
			return "", err
		}
		proxy, err := f.forward(ctx, pods[0])
		if err != nil {
			return "", fmt.Errorf("forwarding a port of the pod %s (--skip-check does without): %w", pods[0].pod, err)
		}
		// A front that serves another cluster refuses this tunnel, and so never sees the token.
		config.Host, config.ServerName, config.Proxy = argocd.InCluster, front.Server.Hostname(), http.ProxyURL(proxy)
	}
	if config.BearerToken, err = f.tokenOf(ctx, f.controllers[0]); err != nil {
		return "", fmt.Errorf("getting a token of %s for the check (--skip-check does without): %w", f.controllers[0], err)
	}
	if saw, err = probe(ctx, config); err != nil {
		return "", fmt.Errorf("the front at %s does not answer for Flux: %w", front.Server, explain(err, config, corev1.Secret{}))
	}
	return saw, nil
}

// Connectable fails if the patch would harm a controller, whoever applies it.
func (f *Flux) Connectable(front FluxFront) error {
	variable := func(w workload, name, lowerCase string) string {
		upper, _ := fluxVariable(w, name)
		lower, _ := fluxVariable(w, lowerCase)
		return cmp.Or(upper.Value, lower.Value)
	}
	for _, w := range f.controllers {
		switch route := routeOf(w); {
		case !slices.ContainsFunc(w.template.Spec.Containers, func(c corev1.Container) bool { return c.Name == fluxContainer }):
			return fmt.Errorf("%s has no container named %q", w, fluxContainer)
		case route.hasVariable && route.files != kubeconfigFiles:
			return fmt.Errorf("%s already sets KUBECONFIG: remove that first, also from Git", w)
		case variable(w, "HTTPS_PROXY", "https_proxy") != "" && isProxied(variable(w, "NO_PROXY", "no_proxy"), front.Server):
			return fmt.Errorf("%s would send its requests for the front to its HTTPS_PROXY: add %s to its NO_PROXY", w, front.Server.Hostname())
		}
	}
	return nil
}

// Connected names the controllers that go through the front.
func (f *Flux) Connected() []string {
	return f.namesWhere(func(r fluxRoute) bool {
		return r.files == kubeconfigFiles && r.kubeconfig != "" && !r.bypassed || r.files == handMadeKubeconfig
	})
}

// Bypassed names the controllers on which the patch has no effect.
func (f *Flux) Bypassed() []string {
	return f.namesWhere(func(r fluxRoute) bool { return r.bypassed })
}

// Kept names the controllers that get the patch from Git, or from another tool.
func (f *Flux) Kept() []string {
	return f.namesWhere(func(r fluxRoute) bool { return r.keeper != "" })
}

func (f *Flux) namesWhere(matches func(fluxRoute) bool) (names []string) {
	for _, w := range f.controllers {
		if matches(routeOf(w)) {
			names = append(names, w.Name)
		}
	}
	return names
}

// PlanConnect patches the controllers in the cluster, and lifts a bypass.
func (f *Flux) PlanConnect(front FluxFront, untilRestarted bool) (*Plan, error) {
	kubeconfig, err := fluxKubeconfig(front.Server.String(), front.CA)
	if err != nil {
		return nil, err
	}
	return f.plan("connected", untilRestarted, func(_ *Plan, w workload, patch *templatePatch) error {
		route := routeOf(w)
		if route.keeper != "" && route.kubeconfig != kubeconfig {
			return fmt.Errorf("%s has a patch for another address or CA, which %q would put back: "+
				"commit the patch that this command prints without --apply, and let Flux apply it first", w, route.keeper)
		}
		if route.kubeconfig != kubeconfig || route.files != kubeconfigFiles || !route.mounted {
			patch.addKubeconfig(kubeconfig)
		}
		if route.bypassed {
			patch.removeBypass()
		}
		return nil
	})
}

// PlanDisconnect takes the patch out of the controllers. Where Flux would put it back from Git, it adds the bypass instead.
func (f *Flux) PlanDisconnect(untilRestarted bool) (*Plan, error) {
	return f.plan("disconnected", untilRestarted, func(plan *Plan, w workload, patch *templatePatch) error {
		route := routeOf(w)
		if route.keeper != "" {
			if !route.bypassed {
				patch.addBypass()
			}
			return nil
		}
		if route.files == handMadeKubeconfig {
			plan.warn("%s was connected by hand: take that patch out of Git, or Flux will put it back", w)
		}
		if route.kubeconfig != "" || route.mounted || route.files == kubeconfigFiles || route.files == handMadeKubeconfig {
			patch.removeKubeconfig(route)
		}
		if route.bypassed {
			patch.removeBypass()
		}
		return nil
	})
}

func (f *Flux) plan(done string, untilRestarted bool, fill func(*Plan, workload, *templatePatch) error) (*Plan, error) {
	plan := newPlan(done, []Cluster{{Name: argocd.InClusterName}})
	for _, w := range f.controllers {
		patch := newFluxPatch()
		if err := fill(plan, w, patch); err != nil {
			return nil, err
		}
		if len(patch.details) == 0 {
			continue
		}
		manifest, err := patch.forDeployment(w.Name)
		if err != nil {
			return nil, err
		}
		plan.steps = append(plan.steps, step{
			title: "Patch " + w.String() + "; its pods restart", details: patch.details, serves: plan.outcomes, manifest: manifest,
			apply: func(ctx context.Context) error { return f.patch(ctx, w, manifest) },
		})
	}
	// Old pods are also left by a run that was cut short, and while Flux applies a change from Git.
	hasOldPods := slices.ContainsFunc(f.controllers, func(w workload) bool { return !w.observed || !w.updated })
	if untilRestarted && (hasOldPods || !plan.Empty()) {
		plan.steps = append(plan.steps, step{title: "Wait for Flux's pods to restart", serves: plan.outcomes, follows: true, apply: f.awaitRollout})
	}
	return plan, nil
}

func (f *Flux) awaitRollout(ctx context.Context) error {
	var behind []workload
	err := wait.PollUntilContextCancel(ctx, time.Second, true, func(ctx context.Context) (bool, error) {
		controllers, err := f.readControllers(ctx)
		if err != nil {
			return false, err
		}
		behind = slices.DeleteFunc(controllers, workload.rolledOut)
		return len(behind) == 0, nil
	})
	if err != nil && ctx.Err() != nil && len(behind) > 0 {
		return fmt.Errorf("%s has not restarted yet; see its pods, or use a longer --timeout", behind[0])
	}
	return err
}
