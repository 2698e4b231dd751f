package fleet

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"
	"time"

	"golang.org/x/time/rate"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	coreinformers "k8s.io/client-go/informers/core/v1"
	toolscache "k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"

	"breakwater.dev/breakwater/internal/argocd"
	"breakwater.dev/breakwater/internal/delay"
	"breakwater.dev/breakwater/internal/diagnose"
	"breakwater.dev/breakwater/internal/diagnose/survey"
)

const (
	// changeSpacing gathers a burst of changes, such as that of "connect --all", into a few new tables.
	changeSpacing = 50 * time.Millisecond
	// rereadInterval is how soon the Secrets are judged by a renewed serving certificate.
	rereadInterval = time.Minute
)

// followSecrets makes the fleet follow the cluster Secrets in Argo CD's namespace, until ctx ends.
// While they cannot be read, it keeps the clusters that it knows.
func (f *Fleet) followSecrets(ctx context.Context) error {
	namespace := f.config.Namespace
	selector, selectorErr := labels.Parse(f.config.Selector)
	// The selector is applied here and not by the API server, to notice a cluster that is routed here and left out.
	informer := coreinformers.NewFilteredSecretInformer(f.config.Client, namespace, rereadInterval, nil,
		func(options *metav1.ListOptions) { options.LabelSelector = argocd.Selector })
	changed := make(chan struct{}, 1)
	notify := func(any) { delay.Wake(changed) }
	_, handlerErr := informer.AddEventHandler(toolscache.ResourceEventHandlerFuncs{AddFunc: notify, DeleteFunc: notify, UpdateFunc: func(_, secret any) { notify(secret) }})
	logging := rate.Sometimes{Interval: time.Minute}
	watchErr := informer.SetWatchErrorHandlerWithContext(func(ctx context.Context, _ *toolscache.Reflector, err error) {
		logging.Do(func() {
			klog.FromContext(ctx).Error(err, "Cannot read Argo CD's cluster Secrets; Breakwater's account needs list and watch on secrets there", "namespace", namespace)
		})
	})
	if err := errors.Join(selectorErr, handlerErr, watchErr); err != nil {
		return err
	}
	stopped := make(chan struct{})
	go func() { defer close(stopped); informer.RunWithContext(ctx) }()
	defer func() { <-stopped }()

	reader := secretReader{selector: selector, localTargets: f.config.Local.Targets}
	for wake := informer.HasSyncedChecker().Done(); ; wake = changed {
		select {
		case <-wake:
		case <-ctx.Done():
			return nil
		}
		f.set(reader.readAll(informer.GetStore().List(), f.identity()))
		time.Sleep(changeSpacing)
	}
}

// secretReader turns Secrets into specs. It remembers them, since checking keys and certificates is slow.
type secretReader struct {
	selector     labels.Selector
	localTargets []string

	serving *tls.Certificate
	known   map[*corev1.Secret]*spec
}

func (r *secretReader) readAll(objects []any, self identity) []spec {
	if r.serving != self.serving {
		r.serving, r.known = self.serving, nil
	}
	var specs []spec
	known := make(map[*corev1.Secret]*spec, len(objects))
	for _, object := range objects {
		secret := object.(*corev1.Secret)
		s, found := r.known[secret]
		if !found {
			s = r.read(secret, self)
		}
		known[secret], specs = s, append(specs, *s)
	}
	r.known = known
	return specs
}

func (r *secretReader) read(secret *corev1.Secret, self identity) *spec {
	parsed, parseErr := argocd.Parse(secret)
	s := &spec{name: parsed.Name, source: diagnose.Object{Kind: kindSecret, Namespace: secret.Namespace, Name: secret.Name}, created: secret.CreationTimestamp.Time, scope: survey.ScopeOf(secret)}
	s.destinations = []string{parsed.Name, strings.TrimRight(parsed.Server, "/")}
	serverErr := s.setServer(parsed.Server)

	tlsConfig := parsed.Config.TLS
	asWritten := route{ca: string(tlsConfig.CAData), insecure: tlsConfig.Insecure, serverName: tlsConfig.ServerName, proxy: parsed.Config.ProxyURL}
	_, namesFront := self.bypass(asWritten)
	if parseErr != nil {
		namesFront = self.isNamedIn(secret.Data["config"])
	}
	// Without its record, a Secret is read like one that was routed by hand.
	record, _ := argocd.RecordOf(secret)
	recorded := record != nil && (parseErr != nil || record.After.ProxyURL == asWritten.proxy)
	if record != nil {
		parsed.Config = parsed.Config.WithRoute(record.Undo(parsed.Config.Route()))
	}
	selected, onLocal := r.selector.Matches(labels.Set(secret.Labels)), slices.Contains(r.localTargets, s.address.target)

	err := cmp.Or(parseErr, serverErr)
	// Argo CD reaches its own cluster with its pod's files, whatever the Secret says.
	if err == nil && !parsed.IsLocal() {
		if err = s.setSecret(parsed, self); err == nil && namesFront {
			s.distrust = self.distrust(asWritten, s.server.Hostname())
		}
	}
	_, trustsUs := self.splitAuthorities(asWritten.ca)
	s.routed = namesFront || recorded
	s.reachesUs = s.routed || parseErr != nil || asWritten.proxy == "" && (asWritten.insecure || trustsUs)
	if proxy, err := url.Parse(asWritten.proxy); err == nil && s.routed {
		s.named = proxy.User.Username() == secret.Name
	}
	switch {
	case !namesFront && (!selected || parsed.IsLocal() && !onLocal):
		s.ignored = true
	case !selected && !onLocal:
		s.problem = "it leads to Breakwater, but --cluster-selector leaves it out"
	case err != nil:
		s.problem = err.Error()
	case parsed.IsLocal() && !onLocal:
		s.problem = fmt.Sprintf("it leads to Breakwater, which does not know its own cluster as %s: add that with --proxy-target", s.server.Host)
	}
	if !s.served() {
		s.credentials, s.distrust = credentials{}, ""
	}
	return s
}

func (s *spec) setSecret(parsed argocd.Cluster, self identity) error {
	config, err := parsed.RESTConfig()
	if err != nil {
		return err
	}
	return s.setClient(config, self)
}
