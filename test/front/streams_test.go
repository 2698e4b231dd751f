package front

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/tools/portforward"
	"k8s.io/client-go/tools/remotecommand"
	"k8s.io/client-go/transport/spdy"
	"k8s.io/client-go/util/exec"
	"k8s.io/streaming/pkg/httpstream"

	"breakwater.dev/breakwater/test/harness"
)

// These use client-go and not kubectl, which would hide a failed WebSocket by falling back to SPDY.
func testPodStreams(t *testing.T, b bed) {
	log := startPod(t, b.cluster)
	podURL := func(subresource string) *url.URL {
		parsed, err := url.Parse(b.front.URL + "/api/v1/namespaces/default/pods/echo/" + subresource)
		harness.Must(t, err)
		return parsed
	}

	t.Run("logs", func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), harness.Patience)
		defer cancel()
		log <- "first\n"
		stream, err := b.client.CoreV1().Pods("default").GetLogs("echo", &corev1.PodLogOptions{Follow: true}).Stream(ctx)
		harness.Must(t, err)
		defer stream.Close()
		lines := bufio.NewReader(stream)
		expectLine(t, lines, "first\n")
		log <- "second\n"
		expectLine(t, lines, "second\n")
	})

	for name, subresource := range map[string]string{"exec": "exec?command=cat&stdin=true&stdout=true", "attach": "attach?stdin=true&stdout=true"} {
		t.Run(name+" over SPDY", func(t *testing.T) {
			executor, err := remotecommand.NewSPDYExecutor(b.through, http.MethodPost, podURL(subresource))
			harness.Must(t, err)
			expectEchoingCommand(t, executor)
		})
		t.Run(name+" over WebSocket", func(t *testing.T) {
			executor, err := remotecommand.NewWebSocketExecutor(b.through, http.MethodGet, podURL(subresource).String())
			harness.Must(t, err)
			expectEchoingCommand(t, executor)
		})
	}

	t.Run("port-forward over SPDY", func(t *testing.T) {
		transport, upgrader, err := spdy.RoundTripperFor(b.through)
		harness.Must(t, err)
		expectEchoingPort(t, spdy.NewDialerForStreaming(upgrader, &http.Client{Transport: transport}, http.MethodPost, podURL("portforward")))
	})
	t.Run("port-forward over WebSocket", func(t *testing.T) {
		dialer, err := portforward.NewSPDYOverWebsocketDialerForStreaming(podURL("portforward"), b.through)
		harness.Must(t, err)
		expectEchoingPort(t, dialer)
	})

	t.Run("a refused upgrade gives upstream's reason", func(t *testing.T) {
		executor, err := remotecommand.NewSPDYExecutor(b.front.Config(b.cluster.Nobody), http.MethodPost, podURL("exec?command=cat&stdout=true"))
		harness.Must(t, err)
		expectError(t, executor.StreamWithContext(t.Context(), remotecommand.StreamOptions{Stdout: io.Discard}), `User "nobody" cannot create`)
	})
}

func expectLine(t *testing.T, lines *bufio.Reader, want string) {
	t.Helper()
	if got, err := lines.ReadString('\n'); got != want {
		t.Fatalf("read %q and %v, want %q", got, err, want)
	}
}

func expectEchoingCommand(t *testing.T, executor remotecommand.Executor) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), harness.Patience)
	defer cancel()
	input := strings.Repeat("more than one frame\n", 10_000)
	var output strings.Builder
	err := executor.StreamWithContext(ctx, remotecommand.StreamOptions{Stdin: strings.NewReader(input), Stdout: &output})
	if exit, ok := errors.AsType[exec.CodeExitError](err); !ok || exit.Code != 7 {
		t.Fatalf("got %v, want exit status 7", err)
	}
	if output.String() != input {
		t.Errorf("got %d bytes back, want the %d that were sent", output.Len(), len(input))
	}
}

func expectEchoingPort(t *testing.T, dialer httpstream.Dialer) {
	t.Helper()
	ready, failed := make(chan struct{}), make(chan error, 1)
	forwarder, err := portforward.NewOnAddressesForStreaming(dialer, []string{"127.0.0.1"}, []string{"0:80"}, t.Context().Done(), ready, io.Discard, io.Discard)
	harness.Must(t, err)
	go func() { failed <- forwarder.ForwardPorts() }()
	select {
	case <-ready:
	case err := <-failed:
		t.Fatal(err)
	}
	ports, err := forwarder.GetPorts()
	harness.Must(t, err)
	connection, err := net.Dial("tcp", fmt.Sprintf("127.0.0.1:%d", ports[0].Local))
	harness.Must(t, err)
	defer connection.Close()
	harness.Must(t, connection.SetDeadline(time.Now().Add(harness.Patience)))
	lines := bufio.NewReader(connection)
	for _, line := range []string{"ping\n", "pong\n"} {
		fmt.Fprint(connection, line)
		expectLine(t, lines, line)
	}
}
