package survey

import (
	"context"
	"testing"

	"breakwater.dev/breakwater/internal/diagnose"
)

func TestAPanicInOneReadIsAGapInItsStep(t *testing.T) {
	var s survey
	for input, items := range map[diagnose.Input][]int{diagnose.InputLists: {1, 0, 1}, diagnose.InputCRDs: {1, 1}} {
		s.step(t.Context(), input, func(context.Context) error {
			each(items, func(item int) { _ = 1 / item })
			return nil
		})
	}
	if s.state.Coverage.Complete(diagnose.InputLists) || !s.state.Coverage.Complete(diagnose.InputCRDs) {
		t.Errorf("the coverage is %+v", s.state.Coverage)
	}
}
