package core

import (
	"strings"
	"sync"
	"testing"
	"time"
)

// An event that arrives just as the loop's timer fires must not cost the timer that comes after it.
func TestNoWakeUpIsLost(t *testing.T) {
	inBubble(t, func(b *bed) {
		b.ready()
		for i := range 1000 {
			// A document that the API server lacks is forgotten by a timer alone.
			path := "/apis/" + strings.Repeat("a", 1+i%50) + "/v1"
			_, _, _ = b.lookUp(sender{}, path)
			time.Sleep(time.Second)
			_, _, _ = b.lookUp(sender{}, path+"beta1")
			var due time.Time
			for key, d := range b.core.served.Load().documents.rows {
				if key.Path == path {
					due = d.finishedAt.Add(emptyDocumentLife)
				}
			}
			var events sync.WaitGroup
			for range 4 {
				events.Go(func() {
					time.Sleep(time.Until(due))
					b.core.report(func(*observed, timestamp) {})
				})
			}
			events.Wait()
			time.Sleep(time.Second + 100*time.Millisecond)
			if left := len(b.core.served.Load().documents.rows); left > 0 {
				b.Fatalf("trial %d: the loop slept through its timer", i)
			}
		}
	})
}
