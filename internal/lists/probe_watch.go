package lists

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/url"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
)

// Watch starts a watch where a list ended, and holds it for a while, which may be no time at all.
// The probe's Visit gets each object that changes.
func (p *Prober) Watch(ctx context.Context, probe Probe, from string, hold time.Duration) Verdict {
	probe.PageTimeout += hold
	v := p.judge(ctx, probe, "watch", func() Verdict {
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		return p.fetch(ctx, probe, url.Values{"watch": {"true"}, "resourceVersion": {from}}, func(body io.Reader) error {
			if hold == 0 {
				return nil
			}
			held := time.AfterFunc(hold, cancel)
			if err := scanEvents(body, probe.Visit); held.Stop() {
				return fmt.Errorf("the watch ends at once: %w", err)
			}
			return nil
		})
	})
	if v.Outcome == Fails {
		v.Outcome = Unwatchable
	}
	return v
}

// scanEvents returns why the watch ended.
func scanEvents(body io.Reader, visit func(object []byte)) error {
	for decoder, bounded := boundedDecoder(body); ; bounded.N = maxItem {
		var event struct {
			Type   string         `json:"type"`
			Object jsontext.Value `json:"object"`
		}
		if err := json.UnmarshalDecode(decoder, &event); err != nil {
			return err
		}
		if event.Type == "ERROR" || event.Type == "" {
			var status struct {
				Message string `json:"message"`
			}
			_ = json.Unmarshal(event.Object, &status) // It need not be a Status.
			return errors.New(cmp.Or(status.Message, "the reply is not an event"))
		}
		if visit != nil {
			visit(event.Object)
		}
	}
}
