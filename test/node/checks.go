package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"breakwater.dev/breakwater/internal/fleetstatus"
	"breakwater.dev/breakwater/test/node/tally"
)

const (
	frontSelector = "app.kubernetes.io/name=breakwater"
	controllerPod = "argocd-application-controller-0"
	apiService    = "v1alpha1.breakwater.dev"
	clusterKinds  = "apiservices,clusterroles,clusterrolebindings,priorityclasses"
	// holdObjects are the policy that holds the deletion of waiting Applications, and its binding.
	holdObjects = "validatingadmissionpolicies,validatingadmissionpolicybindings -l breakwater.dev/hold"
	replicas    = 2
)

var bothClusters = []string{"in-cluster", "remote"}

type route string

const (
	direct       route = "directly"
	throughFront route = "through Breakwater"
)

// agent calls the agent through the API server, which needs no route from this machine to a pod.
func (s *suite) agent(method, path string) *rest.Request {
	return s.client.CoreV1().RESTClient().Verb(method).Namespace(argoNamespace).Resource("pods").
		Name(controllerPod + ":" + tally.Port).SubResource("proxy").Suffix(path)
}

// traffic waits until the agent has finished some more rounds by that route, and its watch has
// delivered their writes.
func (s *suite) traffic(ctx context.Context, cluster string, want route) (now tally.Traffic, err error) {
	const rounds = 5
	var first, enough *tally.Traffic
	err = until(ctx, fmt.Sprintf("traffic to %s %s", cluster, want), func(ctx context.Context) error {
		body, err := s.agent("GET", tally.ReportPath).DoRaw(ctx)
		if err != nil {
			return err
		}
		var report tally.Report
		if err := json.Unmarshal(body, &report); err != nil {
			return err
		}
		now = report[cluster]
		switch {
		case now.Rounds == 0 || (now.ServedBy == "breakwater") != (want == throughFront):
			first, enough = nil, nil
		case first == nil || now.Rounds < first.Rounds:
			first, enough = new(now), nil
		case enough == nil && now.Rounds >= first.Rounds+rounds:
			enough = new(now)
		}
		if enough == nil || now.Watched < enough.Written {
			return fmt.Errorf("the agent says %+v", now)
		}
		return nil
	})
	return now, err
}

// losslessly fails if one of the agent's requests to those clusters fails during action.
func (s *suite) losslessly(ctx context.Context, clusters []string, action func() error) (err error) {
	before := tally.Report{}
	for _, cluster := range clusters {
		if before[cluster], err = s.traffic(ctx, cluster, throughFront); err != nil {
			return err
		}
	}
	if err := action(); err != nil {
		return err
	}
	for cluster, before := range before {
		after, err := s.traffic(ctx, cluster, throughFront)
		if err != nil {
			return err
		}
		if after.Rounds <= before.Rounds || after.Failures != before.Failures {
			return fmt.Errorf("requests to %s were lost: the agent said %+v before, and %+v after", cluster, before, after)
		}
		fmt.Printf("   %d rounds of requests to %s, and none failed\n", after.Rounds-before.Rounds, cluster)
	}
	return nil
}

func isReady(pod corev1.Pod) bool {
	return pod.DeletionTimestamp == nil && slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue
	})
}

// settled waits until Breakwater has exactly that many pods, all ready, and none of them one of the old.
func (s *suite) settled(ctx context.Context, count int, old ...corev1.Pod) (pods []corev1.Pod, err error) {
	err = until(ctx, fmt.Sprintf("%d ready replicas and no other", count), func(ctx context.Context) error {
		list, err := s.client.CoreV1().Pods(frontNamespace).List(ctx, metav1.ListOptions{LabelSelector: frontSelector})
		if err != nil {
			return err
		}
		if pods = list.Items; len(pods) != count {
			return fmt.Errorf("there are %d pods", len(pods))
		}
		for _, pod := range pods {
			if !isReady(pod) || slices.ContainsFunc(old, func(o corev1.Pod) bool { return o.UID == pod.UID }) {
				return fmt.Errorf("%s is old or not ready", pod.Name)
			}
		}
		return nil
	})
	return pods, err
}

// roll runs a command that replaces every pod, and returns once the old ones are gone.
func (s *suite) roll(ctx context.Context, line string, clusters ...string) (pods []corev1.Pod, err error) {
	old, err := s.settled(ctx, replicas)
	if err != nil {
		return nil, err
	}
	err = s.losslessly(ctx, clusters, func() error {
		if err := s.commands(ctx, patiently(line)); err != nil {
			return err
		}
		pods, err = s.settled(ctx, replicas, old...)
		return err
	})
	return pods, err
}

// succeeds runs a command that must succeed, and must print no log line of a library's on the way.
func (s *suite) succeeds(ctx context.Context, line string) error {
	output, err := s.command(ctx, patiently(line))
	if err != nil {
		return err
	}
	for line := range strings.Lines(output.Stderr + output.Stdout) {
		fmt.Print("     ", line)
		if errorLine.MatchString(line) {
			return fmt.Errorf("it succeeded, and yet printed %q", line)
		}
	}
	return nil
}

var errorLine = regexp.MustCompile(`^E\d{4} |(?i)\berror\b`)

// status checks the exit status of "breakwater status", and that each cluster is routed and in that state.
func (s *suite) status(ctx context.Context, binary string, exitCode int, state fleetstatus.State, clusters ...string) error {
	fmt.Println("   $", binary, "status")
	return until(ctx, "status to say "+string(state), func(ctx context.Context) error {
		output, err := s.quietly(ctx, binary+" status -o json")
		if output.ExitCode != exitCode {
			return errors.Join(fmt.Errorf("its exit status is %d, want %d", output.ExitCode, exitCode), err)
		}
		var report fleetstatus.Report
		if err := json.Unmarshal([]byte(output.Stdout), &report); err != nil {
			return err
		}
		for _, name := range clusters {
			if !slices.ContainsFunc(report.Clusters, func(c fleetstatus.Cluster) bool { return c.Name == name && c.Routed && c.State == state }) {
				return fmt.Errorf("for %s it says %s", name, output.Stdout)
			}
		}
		return nil
	})
}

// nothing fails if kubectl finds any such object.
func (s *suite) nothing(ctx context.Context, objects string) error {
	output, err := s.quietly(ctx, "kubectl get --ignore-not-found -o name "+objects)
	if err == nil && output.Stdout != "" {
		return fmt.Errorf("found %s", strings.Join(strings.Fields(output.Stdout), ", "))
	}
	return err
}

func (s *suite) noClusterObjects(ctx context.Context) error {
	return errors.Join(s.nothing(ctx, clusterKinds+" -l "+frontSelector), s.nothing(ctx, holdObjects), s.nothing(ctx, "apiservice/"+apiService))
}
