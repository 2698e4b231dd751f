package robustness

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/utils/ptr"

	"breakwater.dev/breakwater/test/harness"
	"breakwater.dev/breakwater/test/robustness/history"
)

const (
	namespace   = "robustness"
	objectsPath = "/api/v1/namespaces/" + namespace + "/configmaps/"
	objectCount = 3
)

func objectName(i int) string { return fmt.Sprint("object-", i) }

func revisionOf(object *corev1.ConfigMap) history.Revision {
	number, _ := strconv.ParseInt(object.ResourceVersion, 10, 64) // Zero matches nothing in etcd.
	return history.Revision{Number: number, Object: object.Name, Value: object.Data["value"]}
}

func (r *run) createObject(ctx context.Context, name string) {
	object := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: name}, Data: map[string]string{"value": name}}
	_, err := r.cluster.Client.CoreV1().ConfigMaps(namespace).Create(ctx, object, metav1.CreateOptions{})
	harness.Must(r.t, err)
}

// followEtcd records what is really stored, by a path that no fault touches. The function that it
// returns waits until the record has caught up.
func (r *run) followEtcd(ctx context.Context) (finish func()) {
	const flag, last = "--etcd-servers=", "last"
	at := slices.IndexFunc(r.cluster.Args, func(arg string) bool { return strings.HasPrefix(arg, flag) })
	client, err := clientv3.New(clientv3.Config{Endpoints: []string{strings.TrimPrefix(r.cluster.Args[at], flag)}})
	harness.Must(r.t, err)
	done := make(chan struct{})
	r.t.Cleanup(func() {
		client.Close()
		<-done
	})
	changes := client.Watch(ctx, "/registry/configmaps/"+namespace+"/", clientv3.WithPrefix(), clientv3.WithRev(1))
	go func() {
		defer close(done)
		for batch := range changes {
			for _, event := range batch.Events {
				var object corev1.ConfigMap
				if _, _, err := scheme.Codecs.UniversalDeserializer().Decode(event.Kv.Value, nil, &object); err != nil {
					r.t.Errorf("decoding %s from etcd: %v", event.Kv.Key, err)
				}
				object.ResourceVersion = strconv.FormatInt(event.Kv.ModRevision, 10)
				record(r, &r.history.Stored, revisionOf(&object))
				if object.Name == last {
					return
				}
			}
		}
	}()
	return func() {
		r.createObject(ctx, last)
		select {
		case <-done:
		case <-time.After(harness.Patience):
			r.t.Fatal("etcd's watch did not catch up")
		}
	}
}

// write patches an object through one replica, and then gets it through the other.
func (r *run) write(ctx context.Context, replica int) {
	random, serial := r.random(uint64(replica)), 0
	operate := func(ctx context.Context, q request, sent history.Revision) history.Operation {
		q.config = r.replicas[q.replica].Config(r.agent)
		call, reply := r.send(ctx, q)
		if !call.OK() {
			return history.Operation{Call: call, Revision: sent}
		}
		var object corev1.ConfigMap
		if err := json.Unmarshal(reply.Body, &object); err != nil {
			call.Error = err.Error()
		}
		got := revisionOf(&object)
		if q.method == http.MethodPatch {
			got.Value = sent.Value // An acknowledgement must be for this very write.
		}
		return history.Operation{Call: call, Revision: got}
	}
	repeat(ctx, 150*time.Millisecond, func(ctx context.Context) {
		serial++
		sent := history.Revision{Object: objectName(random.IntN(objectCount)), Value: fmt.Sprint(replica, "-", serial)}
		record(r, &r.history.Writes, operate(ctx, request{
			replica: replica, method: http.MethodPatch, path: objectsPath + sent.Object,
			body:    fmt.Appendf(nil, `{"data":{"value":%q}}`, sent.Value),
			headers: []string{"Content-Type", "application/merge-patch+json"},
		}, sent))
		get := request{replica: 1 - replica, method: http.MethodGet, path: objectsPath + sent.Object}
		record(r, &r.history.Gets, operate(ctx, get, history.Revision{Object: sent.Object}))
	})
}

// watch resumes where it left off, and lists again when told to, as an informer does.
func (r *run) watch(ctx context.Context, replica int) {
	client, err := kubernetes.NewForConfig(r.replicas[replica].Config(r.agent))
	if err != nil {
		r.t.Error(err)
		return
	}
	objects := client.CoreV1().ConfigMaps(namespace)
	var after int64
	repeat(ctx, 200*time.Millisecond, func(context.Context) {
		if after == 0 {
			list, err := objects.List(ctx, metav1.ListOptions{})
			if err != nil {
				return
			}
			after, _ = strconv.ParseInt(list.ResourceVersion, 10, 64)
		}
		stream, err := objects.Watch(ctx, metav1.ListOptions{ResourceVersion: fmt.Sprint(after), TimeoutSeconds: ptr.To[int64](20)})
		if err != nil {
			return
		}
		defer stream.Stop()
		seen := history.Watch{Replica: replica, After: after}
		for event := range stream.ResultChan() {
			switch object := event.Object.(type) {
			case *corev1.ConfigMap:
				seen.Events = append(seen.Events, revisionOf(object))
				after = revisionOf(object).Number
			case *metav1.Status:
				if object.Code == http.StatusGone {
					after = 0
				}
			}
		}
		record(r, &r.history.Watches, seen)
	})
}

// trespass makes requests that upstream refuses, for documents that the replica holds and for objects.
func (r *run) trespass(ctx context.Context, replica int) {
	object, impersonation := objectsPath+objectName(0), []string{"Impersonate-User", r.cluster.Admin.Name}
	type caller struct {
		name    string
		user    harness.User
		headers []string
		path    string
		want    int
	}
	callers := []caller{{"unprivileged", r.cluster.Nobody, nil, object, http.StatusForbidden}}
	for _, path := range []string{object, "/apis", "/openapi/v2"} {
		callers = append(callers,
			caller{"anonymous", harness.User{}, nil, path, http.StatusForbidden},
			caller{"wrong token", harness.User{Token: "not-a-token"}, nil, path, http.StatusUnauthorized},
			// The same token without the header is a known caller.
			caller{"impersonating", r.agent, impersonation, path, http.StatusForbidden},
		)
	}
	random := r.random(uint64(10 + replica))
	repeat(ctx, 250*time.Millisecond, func(ctx context.Context) {
		c := callers[random.IntN(len(callers))]
		call, _ := r.send(ctx, request{replica, r.replicas[replica].Config(c.user), http.MethodGet, c.path, nil, c.headers})
		record(r, &r.history.Attempts, history.Attempt{Call: call, Caller: c.name, Path: c.path, Want: c.want})
	})
}

func (r *run) probeDirectly(ctx context.Context) {
	probe := history.Probe{Span: history.Span{Start: r.now()}}
	if _, err := r.getDirectly(ctx, clientTimeout, objectsPath+objectName(0)); err != nil {
		probe.Error = err.Error()
	}
	probe.End = r.now()
	record(r, &r.history.Probes, probe)
}
