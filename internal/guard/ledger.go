package guard

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"breakwater.dev/breakwater/internal/diagnose"
)

const (
	// A budget is counted in tenths of a repeat. Each request that meets a failure
	// earns one, so a dead webhook with a spent budget sees 1.1 times the requests.
	repeatCost = 10
	fullBudget = 50 * repeatCost

	// reportFailures failed calls raise a finding.
	reportFailures = 3
	// A webhook is forgotten when it has not failed for webhookMemory, or when
	// passesToRecover writes in a row have passed where it last failed.
	webhookMemory   = 5 * time.Minute
	passesToRecover = 30
	maxWebhooks     = 256
)

// webhookLedger holds the failures and the retry budget of each failing webhook.
// All callers share a budget, but webhooks do not: a dead one must not use up
// the repeats that another one's blips need.
type webhookLedger struct {
	mu       sync.Mutex
	accounts map[string]*webhookAccount
}

type webhookAccount struct {
	diagnose.WebhookFailure
	budget int
	// lastFailedTarget is a resource and a namespace.
	lastFailedTarget diagnose.Object
	// passes counts the writes to lastFailedTarget that have succeeded since.
	passes int
}

func newWebhookLedger() *webhookLedger {
	return &webhookLedger{accounts: map[string]*webhookAccount{}}
}

func (l *webhookLedger) failed(failure callFailure, t target) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.forget()
	account := l.accounts[failure.webhook]
	if account == nil {
		if len(l.accounts) >= maxWebhooks {
			return
		}
		account = &webhookAccount{WebhookFailure: diagnose.WebhookFailure{Webhook: failure.webhook, First: time.Now()}, budget: fullBudget}
		l.accounts[failure.webhook] = account
	}
	account.Failures++
	account.Last, account.Cause = time.Now(), failure.cause
	account.lastFailedTarget, account.passes = t.object(""), 0
}

func (l *webhookLedger) passed(t target) {
	l.mu.Lock()
	defer l.mu.Unlock()
	written := diagnose.Object{Group: t.Group, Resource: t.Resource, Namespace: t.namespace}
	for webhook, account := range l.accounts {
		if account.lastFailedTarget != written {
			continue
		}
		if account.passes++; account.passes >= passesToRecover {
			delete(l.accounts, webhook)
		}
	}
}

// earn credits a webhook for a request that met a failure on its first try.
func (l *webhookLedger) earn(webhook string) { l.credit(webhook, 1) }

// refund returns the cost of repeats that ended well, and one more. A webhook
// that only blips therefore never runs out, and one that comes back builds up again.
func (l *webhookLedger) refund(repeatedFor []string) {
	for _, webhook := range repeatedFor {
		l.credit(webhook, repeatCost)
	}
	l.credit(repeatedFor[len(repeatedFor)-1], repeatCost)
}

func (l *webhookLedger) credit(webhook string, amount int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if account := l.accounts[webhook]; account != nil {
		account.budget = min(account.budget+amount, fullBudget)
	}
}

// spend pays for one repeat, if the webhook can afford it.
func (l *webhookLedger) spend(webhook string) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	account := l.accounts[webhook]
	if account == nil || account.budget < repeatCost {
		return false
	}
	account.budget -= repeatCost
	return true
}

func (l *webhookLedger) failing() []diagnose.WebhookFailure {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.forget()
	var failures []diagnose.WebhookFailure
	for _, account := range l.accounts {
		// A certificate that the API server does not trust is no blip.
		if account.Failures >= reportFailures || strings.Contains(account.Cause, "x509:") {
			failures = append(failures, account.WebhookFailure)
		}
	}
	slices.SortFunc(failures, func(a, b diagnose.WebhookFailure) int { return cmp.Compare(a.Webhook, b.Webhook) })
	return failures
}

func (l *webhookLedger) forget() {
	maps.DeleteFunc(l.accounts, func(_ string, account *webhookAccount) bool { return time.Since(account.Last) > webhookMemory })
}
