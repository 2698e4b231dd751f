package front

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/remotecommand"
	"k8s.io/streaming/pkg/httpstream"
	"k8s.io/streaming/pkg/httpstream/spdy"

	"breakwater.dev/breakwater/test/harness"
)

const exitStatus = `{"status":"Failure","reason":"NonZeroExitCode","details":{"causes":[{"reason":"ExitCode","message":"7"}]}}`

func podSpec() corev1.PodSpec {
	return corev1.PodSpec{NodeName: "node", Containers: []corev1.Container{{Name: "main", Image: "none"}}}
}

// startPod creates the pod default/echo on a fake kubelet. Its log is whatever is sent to the
// returned channel. Its commands and ports echo their input, and a command then exits with 7.
// The API server speaks SPDY to a kubelet, whichever protocol its own client chose.
func startPod(t *testing.T, cluster *harness.Cluster) chan<- string {
	log := make(chan string, 1)
	mux := http.NewServeMux()
	mux.HandleFunc("/containerLogs/default/echo/main", func(w http.ResponseWriter, r *http.Request) {
		for {
			select {
			case line := <-log:
				fmt.Fprint(w, line)
				w.(http.Flusher).Flush()
			case <-r.Context().Done():
				return
			}
		}
	})
	mux.HandleFunc("/exec/default/echo/main", serveCommand)
	mux.HandleFunc("/attach/default/echo/main", serveCommand)
	mux.HandleFunc("/portForward/default/echo", servePort)
	kubelet := httptest.NewTLSServer(mux)
	t.Cleanup(func() {
		kubelet.CloseClientConnections()
		kubelet.Close()
	})

	address := netip.MustParseAddrPort(kubelet.Listener.Addr().String())
	_, err := cluster.Client.CoreV1().Nodes().Create(t.Context(), &corev1.Node{
		ObjectMeta: named("node"),
		Status: corev1.NodeStatus{
			Addresses:       []corev1.NodeAddress{{Type: corev1.NodeInternalIP, Address: address.Addr().String()}},
			DaemonEndpoints: corev1.NodeDaemonEndpoints{KubeletEndpoint: corev1.DaemonEndpoint{Port: int32(address.Port())}},
		},
	}, metav1.CreateOptions{})
	harness.Must(t, err)
	_, err = cluster.Client.CoreV1().Pods("default").Create(t.Context(), &corev1.Pod{ObjectMeta: named("echo"), Spec: podSpec()}, metav1.CreateOptions{})
	harness.Must(t, err)
	return log
}

// serveStreams upgrades the connection, waits for count streams, and passes them to serve by type.
func serveStreams(w http.ResponseWriter, r *http.Request, protocol string, count int, serve func(map[string]httpstream.Stream)) {
	if _, err := httpstream.Handshake(r, w, []string{protocol}); err != nil {
		return
	}
	opened := make(chan httpstream.Stream, count)
	connection := spdy.NewResponseUpgrader().UpgradeResponse(w, r, func(stream httpstream.Stream, replySent <-chan struct{}) error {
		go func() {
			<-replySent
			opened <- stream
		}()
		return nil
	})
	if connection == nil {
		return
	}
	defer connection.Close()
	streams := map[string]httpstream.Stream{}
	for len(streams) < count {
		select {
		case stream := <-opened:
			streams[stream.Headers().Get(corev1.StreamType)] = stream
		case <-connection.CloseChan():
			return
		}
	}
	serve(streams)
	for _, stream := range streams {
		stream.Close()
	}
	<-connection.CloseChan()
}

// The client checks what arrives, so neither of these need check its own writes.

func serveCommand(w http.ResponseWriter, r *http.Request) {
	serveStreams(w, r, remotecommand.StreamProtocolV4Name, 3, func(streams map[string]httpstream.Stream) {
		_, _ = io.Copy(streams[corev1.StreamTypeStdout], streams[corev1.StreamTypeStdin])
		fmt.Fprint(streams[corev1.StreamTypeError], exitStatus)
	})
}

func servePort(w http.ResponseWriter, r *http.Request) {
	serveStreams(w, r, "portforward.k8s.io", 2, func(streams map[string]httpstream.Stream) {
		_, _ = io.Copy(streams[corev1.StreamTypeData], streams[corev1.StreamTypeData])
	})
}
