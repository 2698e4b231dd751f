package monitor

import (
	"errors"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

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
