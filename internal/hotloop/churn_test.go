package hotloop

import (
	"slices"
	"testing"
	"testing/synctest"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func TestChurn(t *testing.T) {
	for name, c := range map[string]struct {
		changes int
		pause   time.Duration
		churns  bool
	}{
		"every 3 s":             {5, 3 * time.Second, true},
		"every 50 s":            {5, 50 * time.Second, true},
		"an install's burst":    {20, 20 * time.Millisecond, false},
		"a few changes":         {4, 3 * time.Second, false},
		"at each periodic sync": {20, 3 * time.Minute, false},
	} {
		synctest.Test(t, func(t *testing.T) {
			var churn Churn
			installed := metav1.Now()
			for range c.changes {
				time.Sleep(c.pause)
				now := metav1.Now()
				churn.Changed(&metav1.ObjectMeta{Name: "a", ManagedFields: []metav1.ManagedFieldsEntry{{Manager: "helm", Time: &installed}, {Manager: "toucher", Time: &now}}})
			}
			got := churn.Current()
			if (len(got) == 1) != c.churns || c.churns && !slices.Equal(got[0].Managers, []string{"toucher"}) {
				t.Errorf("%s: got %+v", name, got)
			}
			time.Sleep(churnGap + time.Second)
			if got := churn.Current(); len(got)+len(churn.runs) > 0 {
				t.Errorf("%s: after a silence there is still %+v", name, churn.runs)
			}
		})
	}
}
