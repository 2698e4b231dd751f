package adopt_test

import (
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/tools/portforward"
	"k8s.io/streaming/pkg/httpstream"
	"k8s.io/streaming/pkg/httpstream/spdy"

	"breakwater.dev/breakwater/test/harness"
)

// An EndpointSlice may not hold a loopback address. This one, kept for documentation, is never dialled.
const podAddress = "192.0.2.1"

const frontAsPod = `
apiVersion: v1
kind: Node
metadata: {name: %[3]s}
---
apiVersion: v1
kind: Pod
metadata: {name: breakwater-0, namespace: %[3]s}
spec: {nodeName: %[3]s, containers: [{name: breakwater, image: breakwater, ports: [{name: metrics, containerPort: 19090}]}]}
---
apiVersion: v1
kind: Service
metadata: {name: breakwater, namespace: %[3]s, annotations: {breakwater.dev/ca-secret: ca}}
spec: {ports: [{name: https, port: 443}, {name: proxy, port: 8080}]}
---
apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
metadata: {name: breakwater, namespace: %[3]s, labels: {kubernetes.io/service-name: breakwater}}
addressType: IPv4
ports: [{name: https, port: 8443}, {name: proxy, port: 18080}]
endpoints:
  - {addresses: [%[1]s], conditions: {ready: false}, targetRef: {kind: Pod, name: starting}}
  - {addresses: [%[1]s], conditions: {ready: true}, targetRef: {kind: Pod, name: breakwater-0}}
---
apiVersion: v1
kind: Secret
metadata: {name: ca, namespace: %[3]s}
stringData: {ca.crt: %[2]q}
`

// exposeAsPod makes a front look like the Service NAMESPACE/breakwater, on
// a node whose kubelet can do nothing but forward the pod's proxy and metrics ports.
func exposeAsPod(t *testing.T, c *harness.Cluster, namespace string, front *harness.Breakwater, proxy *harness.Port) {
	addresses := map[string]string{"18080": proxy.Address(), "19090": strings.TrimPrefix(front.MetricsURL, "http://")}
	kubelet := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if _, err := httpstream.Handshake(r, w, []string{portforward.PortForwardProtocolV1Name}); err != nil {
			return
		}
		connection := spdy.NewResponseUpgrader().UpgradeResponse(w, r, func(stream httpstream.Stream, replied <-chan struct{}) error {
			go func() {
				<-replied
				defer stream.Close()
				address := addresses[stream.Headers().Get(corev1.PortHeader)]
				if stream.Headers().Get(corev1.StreamType) == corev1.StreamTypeData && address != "" {
					harness.Splice(stream, address)
				}
			}()
			return nil
		})
		if connection != nil {
			<-connection.CloseChan()
		}
	}))
	t.Cleanup(kubelet.Close)
	harness.Must(t, c.EnsureNamespace(t.Context(), namespace))
	apply(t, c, fmt.Sprintf(frontAsPod, podAddress, front.CA(), namespace))
	_, err := c.Client.CoreV1().Nodes().PatchStatus(t.Context(), namespace, fmt.Appendf(nil,
		`{"status": {"addresses": [{"type": "InternalIP", "address": "127.0.0.1"}], "daemonEndpoints": {"kubeletEndpoint": {"Port": %d}}}}`,
		kubelet.Listener.Addr().(*net.TCPAddr).Port))
	harness.Must(t, err)
}
