// Pack turns release binaries into archives or an OCI image. The same input
// gives the same bytes. hack/package.mk runs it from the root of the checkout.
package main

import (
	"errors"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"
)

type release struct {
	version, commit string
	date            time.Time
	// source is the checkout, and binaries holds OS/ARCH/program.
	source, binaries, program, out string
}

type platform struct{ os, arch string }

func (r release) binary(p platform) ([]byte, error) {
	return os.ReadFile(filepath.Join(r.binaries, p.os, p.arch, r.program))
}

func main() {
	if err := run(); err != nil {
		fmt.Fprintln(os.Stderr, "pack:", err)
		os.Exit(1)
	}
}

func run() error {
	r := release{source: "."}
	flag.StringVar(&r.version, "version", "", "the release's version")
	flag.StringVar(&r.commit, "commit", "", "its commit")
	flag.TextVar(&r.date, "date", time.Unix(0, 0).UTC(), "the time to put on every file")
	flag.StringVar(&r.binaries, "binaries", "", "the folder that holds OS/ARCH/PROGRAM")
	flag.StringVar(&r.program, "program", "breakwater", "the binary's name; the node test packs images of other programs too")
	flag.StringVar(&r.out, "out", "", "the folder to write to")
	name := flag.String("name", "", "the image's NAME:TAG")
	flag.Parse()

	usage := errors.New("usage: pack [flags] archives|image OS/ARCH [OS/ARCH ...]")
	if flag.NArg() < 2 {
		return usage
	}
	var platforms []platform
	for _, arg := range flag.Args()[1:] {
		system, arch, found := strings.Cut(arg, "/")
		if !found {
			return usage
		}
		platforms = append(platforms, platform{system, arch})
	}
	if err := os.MkdirAll(r.out, 0o755); err != nil {
		return err
	}
	switch flag.Arg(0) {
	case "archives":
		return r.writeArchives(platforms)
	case "image":
		return r.writeImage(*name, platforms)
	}
	return usage
}

func (r release) write(name string, data []byte) error {
	path := filepath.Join(r.out, name)
	fmt.Printf("%s (%.1f MB)\n", path, float64(len(data))/1e6)
	return os.WriteFile(path, data, 0o644)
}
