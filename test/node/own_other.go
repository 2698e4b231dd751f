//go:build !linux

package main

import (
	"context"
	"errors"
)

func runOnOwnNode(context.Context, options) error {
	return errors.New("only Linux can boot the test's own node: name a disposable cluster with -context")
}
