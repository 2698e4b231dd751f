package monitor

import (
	"errors"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes/fake"
	clienttesting "k8s.io/client-go/testing"

	"breakwater.dev/breakwater/internal/diagnose"
)

func TestAWatchThatBreaksLaterIsAGap(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		client := fake.NewSimpleClientset()
		var refusing atomic.Bool
		first := watch.NewFake()
		client.PrependReactor("list", "endpointslices", func(clienttesting.Action) (bool, runtime.Object, error) {
			return refusing.Load(), nil, errors.New("forbidden")
		})
		client.PrependWatchReactor("endpointslices", func(clienttesting.Action) (bool, watch.Interface, error) {
			if refusing.Load() {
				return true, nil, errors.New("forbidden")
			}
			return !first.IsStopped(), first, nil
		})
		watches, err := NewWatches(client, informers.NewSharedInformerFactory(client, 0), false)
		if err != nil {
			t.Fatal(err)
		}
		go watches.Run(t.Context())
		expect := func(when string, complete bool) {
			time.Sleep(10 * time.Minute)
			var state diagnose.State
			if watches.Fill(&state); state.Coverage.Complete(diagnose.InputServices) != complete {
				t.Errorf("%s: want complete to be %t", when, complete)
			}
		}
		expect("at first", true)
		refusing.Store(true)
		first.Stop()
		expect("while it is refused", false)
		refusing.Store(false)
		expect("afterwards", true)
	})
}

func TestARemoteClusterIsHardlyRead(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		meta := metav1.ObjectMeta{Namespace: "a", Name: "api", Labels: map[string]string{discoveryv1.LabelServiceName: "api"}}
		client := fake.NewSimpleClientset(&corev1.Service{ObjectMeta: meta}, &discoveryv1.EndpointSlice{ObjectMeta: meta, Endpoints: []discoveryv1.Endpoint{{}}})
		shared := informers.NewSharedInformerFactory(client, 0)
		watches, err := NewWatches(client, shared, true)
		if err != nil {
			t.Fatal(err)
		}
		shared.Start(t.Context().Done())
		go watches.Run(t.Context())
		api := diagnose.APIService{Service: diagnose.ServiceRef{Namespace: "a", Name: "api"}}
		readyAfter := func(wait time.Duration) bool {
			var state diagnose.State
			for end := time.Now().Add(wait); time.Now().Before(end); time.Sleep(interval) {
				state = diagnose.State{APIServices: []diagnose.APIService{api}}
				watches.Fill(&state)
			}
			return state.Coverage.Complete(diagnose.InputServices) && state.Services[0].Ready
		}
		if !readyAfter(55 * time.Minute) {
			t.Fatal("the Service was not read")
		}
		verbs := map[string]int{}
		for _, action := range client.Actions() {
			verbs[action.GetVerb()]++
		}
		if verbs["watch"] != 2 || verbs["get"] != 6 || verbs["list"] != 2+6 {
			t.Errorf("want two watches, and one Service read in ten minutes; got %v", verbs)
		}

		if err := client.DiscoveryV1().EndpointSlices("a").Delete(t.Context(), "api", metav1.DeleteOptions{}); err != nil {
			t.Fatal(err)
		}
		api.Unavailable = "MissingEndpoints"
		if readyAfter(10 * time.Second) {
			t.Error("a Service whose API has failed was not read again")
		}
	})
}
