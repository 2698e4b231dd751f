package app

import (
	"bytes"
	"context"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/rest"
	"k8s.io/klog/v2"

	"breakwater.dev/breakwater/internal/certs"
	"breakwater.dev/breakwater/internal/front"
)

const authorityInterval = time.Second

// followAuthority keeps forwarding alive through a rotation of the cluster's CA, which a kubelet
// writes into the pod's files. client-go does the same for Breakwater's own account.
func followAuthority(ctx context.Context, account *rest.Config, callers *front.Transport) {
	if account.CAFile == "" || len(account.CAData) > 0 {
		return
	}
	log, config := klog.FromContext(ctx), rest.AnonymousClientConfig(account)
	var failing bool
	wait.UntilWithContext(ctx, func(context.Context) {
		bundle, err := certs.ReadCA(account.CAFile)
		if err == nil && !bytes.Equal(bundle, config.CAData) {
			if config.CAData != nil {
				log.Info("The API server's CA has changed", "file", account.CAFile)
			}
			config.CAData = bundle
			err = callers.Trust(config)
		}
		if err != nil && !failing {
			log.Error(err, "Cannot read the API server's CA, so the last one stays in use")
		}
		failing = err != nil
	}, authorityInterval)
}
