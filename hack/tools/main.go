// Command tools prints the path of each program named, and installs it first if need be.
// "tests" stands for all that "make test" runs.
package main

import (
	"context"
	"fmt"
	"os"

	"breakwater.dev/breakwater/test/harness"
)

func main() {
	if len(os.Args) < 2 {
		fmt.Fprintln(os.Stderr, "usage: go run ./hack/tools PROGRAM...")
		os.Exit(2)
	}
	for _, name := range os.Args[1:] {
		find := harness.Program(name).Path
		if name == "tests" {
			find = harness.InstallForTests
		}
		path, err := find(context.Background())
		if err != nil {
			fmt.Fprintln(os.Stderr, err)
			os.Exit(1)
		}
		fmt.Println(path)
	}
}
