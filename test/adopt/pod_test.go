package adopt_test

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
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
metadata: {name: node}
---
apiVersion: v1
kind: Pod
metadata: {name: breakwater-0, namespace: front}
spec: {nodeName: node, containers: [{name: breakwater, image: breakwater}]}
---
apiVersion: v1
kind: Service
metadata: {name: breakwater, namespace: front, annotations: {breakwater.dev/ca-secret: ca}}
spec: {ports: [{name: https, port: 443}, {name: proxy, port: 8080}]}
---
apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
metadata: {name: breakwater, namespace: front, labels: {kubernetes.io/service-name: breakwater}}
addressType: IPv4
ports: [{name: https, port: 8443}, {name: proxy, port: 18080}]
endpoints:
  - {addresses: [%[1]s], conditions: {ready: false}, targetRef: {kind: Pod, name: starting}}
  - {addresses: [%[1]s], conditions: {ready: true}, targetRef: {kind: Pod, name: breakwater-0}}
---
apiVersion: v1
kind: Secret
metadata: {name: ca, namespace: front}
stringData: {ca.crt: %q}
`

// exposeAsPod makes the shared front look like the Service front/breakwater, on
// a node whose kubelet can do nothing but forward the pod's proxy port.
func exposeAsPod(t *testing.T, c *broken) {
	kubelet := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if _, err := httpstream.Handshake(r, w, []string{portforward.PortForwardProtocolV1Name}); err != nil {
			return
		}
		connection := spdy.NewResponseUpgrader().UpgradeResponse(w, r, func(stream httpstream.Stream, replied <-chan struct{}) error {
			go func() {
				<-replied
				defer stream.Close()
				if stream.Headers().Get(corev1.StreamType) == corev1.StreamTypeData && stream.Headers().Get(corev1.PortHeader) == "18080" {
					relay(stream, c.proxy.Address())
				}
			}()
			return nil
		})
		if connection != nil {
			<-connection.CloseChan()
		}
	}))
	t.Cleanup(kubelet.Close)
	harness.Must(t, c.EnsureNamespace(t.Context(), "front"))
	apply(t, c.Cluster, fmt.Sprintf(frontAsPod, podAddress, c.front.CA()))
	_, err := c.Client.CoreV1().Nodes().PatchStatus(t.Context(), "node", fmt.Appendf(nil,
		`{"status": {"addresses": [{"type": "InternalIP", "address": "127.0.0.1"}], "daemonEndpoints": {"kubeletEndpoint": {"Port": %d}}}}`,
		kubelet.Listener.Addr().(*net.TCPAddr).Port))
	harness.Must(t, err)
}

// relay copies between client and address until either ends.
func relay(client io.ReadWriter, address string) {
	server, err := net.Dial("tcp", address)
	if err != nil {
		return
	}
	defer server.Close()
	go func() {
		_, _ = io.Copy(server, client)
		server.Close()
	}()
	_, _ = io.Copy(client, server)
}
