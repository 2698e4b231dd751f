package robustness

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	apiextensions "k8s.io/apiextensions-apiserver/pkg/client/clientset/clientset"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/rest"

	"breakwater.dev/breakwater/test/crdgen"
	"breakwater.dev/breakwater/test/fleet/bed"
	"breakwater.dev/breakwater/test/harness"
)

// steadyCluster is a healthy cluster of the fleet, with an agent that works without pause.
type steadyCluster struct {
	name                    string
	routed                  *rest.Config
	requests, kinds, events atomic.Int64
}

// startSteadyAgents starts one cluster whose Secret has a token, and one with a certificate.
func (r *fleetRun) startSteadyAgents(ctx context.Context) (stop func()) {
	certified, err := r.hub.CertificateUser("steady", "system:masters")
	harness.Must(r.t, err)
	for name, user := range map[string]harness.User{"token": r.hub.Admin, "certificate": certified} {
		relay, err := harness.StartLink(r.hub.URL)
		harness.Must(r.t, err)
		r.t.Cleanup(relay.Close)
		c := &steadyCluster{name: "steady-" + name}
		c.routed, err = r.front.Add(ctx, c.name, relay.Route(r.hub.Config(user)))
		harness.Must(r.t, err)
		c.routed, err = bed.Client(ctx, c.routed)
		harness.Must(r.t, err)
		harness.Must(r.t, r.front.Wake(ctx, c.name, c.routed))
		r.steady = append(r.steady, c)
	}

	ctx, cancel := context.WithCancel(ctx)
	var agents sync.WaitGroup
	for _, c := range r.steady {
		for _, work := range []func(context.Context) error{c.watch, c.installKinds} {
			agents.Go(func() {
				if err := work(ctx); ctx.Err() == nil {
					r.t.Errorf("promise 9: %s: %v", c.name, err)
				}
			})
		}
	}
	return func() { cancel(); agents.Wait() }
}

// watch holds one watch for the whole run.
func (c *steadyCluster) watch(ctx context.Context) error {
	client, err := apiextensions.NewForConfig(c.routed)
	if err != nil {
		return err
	}
	timeout := int64((*soak + 24*time.Hour).Seconds())
	stream, err := client.ApiextensionsV1().CustomResourceDefinitions().Watch(ctx, metav1.ListOptions{ResourceVersion: "0", TimeoutSeconds: &timeout})
	if err != nil {
		return err
	}
	defer stream.Stop()
	for event := range stream.ResultChan() {
		if event.Type == watch.Error {
			return fmt.Errorf("its watch failed: %v", event.Object)
		}
		c.events.Add(1)
	}
	return errors.New("its watch was cut")
}

// installKinds creates a CRD, finds it in discovery and then at once in the schema, and deletes it, over and over.
func (c *steadyCluster) installKinds(ctx context.Context) error {
	config := rest.CopyConfig(c.routed)
	config.WarningHandler = rest.NoWarnings{}
	client, err := apiextensions.NewForConfig(config)
	if err != nil {
		return err
	}
	crds := client.ApiextensionsV1().CustomResourceDefinitions()
	for ; ; sleep(ctx, time.Second) {
		kind := fmt.Sprintf("Turn%dKind", c.kinds.Load())
		crd := crdgen.Simple(c.name+".example.com", kind)
		crd.Spec.Versions[0].Name = fmt.Sprintf("v%d", c.kinds.Load()+1)
		if _, err := crds.Create(ctx, crd, metav1.CreateOptions{}); err != nil {
			return err
		}
		definition := []byte(c.name + "." + crd.Spec.Versions[0].Name + "." + kind)
		entry := []byte(crd.Spec.Group + `","version":"` + crd.Spec.Versions[0].Name + `","kind":"` + kind)
		for discovered := false; !discovered; sleep(ctx, 20*time.Millisecond) {
			discovery, err := c.read(ctx, "/apis", harness.AcceptAggregatedDiscovery)
			if err != nil {
				return err
			}
			discovered = bytes.Contains(discovery.Body, entry)
		}
		schema, err := c.read(ctx, "/openapi/v2", harness.AcceptV2Protobuf)
		if err != nil {
			return err
		}
		if !bytes.Contains(schema.Body, definition) {
			return fmt.Errorf("the schema lacks %s, which discovery has; its warnings are %q", definition, schema.Header["Warning"])
		}
		if err := crds.Delete(ctx, crd.Name, metav1.DeleteOptions{}); err != nil {
			return err
		}
		c.kinds.Add(1)
	}
}

// read makes one request, with no retry.
func (c *steadyCluster) read(ctx context.Context, path, accept string) (harness.Reply, error) {
	ctx, cancel := context.WithTimeout(ctx, clientTimeout)
	defer cancel()
	c.requests.Add(1)
	reply, err := harness.Get(ctx, c.routed, path, "Accept", accept)
	return reply, cmp.Or(err, reply.Expect(http.StatusOK))
}
