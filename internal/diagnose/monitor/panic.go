package monitor

import (
	"context"
	"fmt"
	"runtime/debug"

	"k8s.io/klog/v2"

	"breakwater.dev/breakwater/internal/diagnose"
)

// examine runs the rules once. After a panic the last findings stand, and every rule counts as not checked.
// A run keeps nothing for the next, so the next may succeed.
func (m *Monitor) examine(ctx context.Context) (report diagnose.Report) {
	defer func() {
		cause := recover()
		if cause == nil {
			m.failure.Store(nil)
			return
		}
		err := fmt.Errorf("the rules have failed, which is a bug in Breakwater: %v", cause)
		if m.failure.Swap(&err) == nil {
			klog.FromContext(ctx).Error(err, "Findings are not current", "stack", string(debug.Stack()))
		}
		if last := m.latest.Load(); last != nil {
			report.Findings = last.report.Findings
		}
		for _, rule := range diagnose.Rules() {
			report.Checks = append(report.Checks, diagnose.Check{Rule: rule.ID, Status: diagnose.NotChecked, Gaps: []string{err.Error()}})
		}
	}()
	return diagnose.Run(m.state(ctx))
}

// Failure returns why the latest run of the rules did not finish, or nil.
func (m *Monitor) Failure() error {
	if err := m.failure.Load(); err != nil {
		return *err
	}
	return nil
}
