// Command release builds what is shipped: for each platform an archive of
// static binaries, for Linux a Debian package too, and a list of checksums.
// It needs only Go. From the top of the checkout:
//
//	go run ./internal/release
package main

import (
	"crypto/sha256"
	"flag"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"zabd/internal/version"
)

var platforms = []string{"linux/amd64", "linux/arm64", "darwin/amd64", "darwin/arm64"}

var commands = []string{"zabd", "zab-bench", "wal-dump"}

func main() {
	out := flag.String("out", "dist", "directory for the results")
	wanted := flag.String("platforms", strings.Join(platforms, ","), "platforms to build for")
	flag.Parse()
	if err := release(*out, strings.Split(*wanted, ",")); err != nil {
		fmt.Fprintln(os.Stderr, "release:", err)
		os.Exit(1)
	}
}

func release(out string, wanted []string) error {
	for _, platform := range wanted {
		if !slices.Contains(platforms, platform) {
			return fmt.Errorf("%q is not one of %s", platform, strings.Join(platforms, ", "))
		}
	}
	if err := os.MkdirAll(out, 0o755); err != nil {
		return err
	}
	completions, err := shellCompletions()
	if err != nil {
		return err
	}
	var sums []byte
	for _, platform := range wanted {
		packages, err := pack(platform, completions)
		if err != nil {
			return fmt.Errorf("%s: %w", platform, err)
		}
		for _, name := range slices.Sorted(maps.Keys(packages)) {
			if err := os.WriteFile(filepath.Join(out, name), packages[name], 0o644); err != nil {
				return err
			}
			sums = fmt.Appendf(sums, "%x  %s\n", sha256.Sum256(packages[name]), name)
			fmt.Println(filepath.Join(out, name))
		}
	}
	return os.WriteFile(filepath.Join(out, "SHA256SUMS"), sums, 0o644)
}

// pack returns one platform's packages, by file name.
func pack(platform string, completions []file) (map[string][]byte, error) {
	system, arch, _ := strings.Cut(platform, "/")
	binaries, err := build(system, arch)
	if err != nil {
		return nil, err
	}
	name := fmt.Sprintf("zabd_%s_%s_%s", version.Number, system, arch)
	archive, err := tarball(under(name, binaries))
	if err != nil {
		return nil, err
	}
	packages := map[string][]byte{name + ".tar.gz": archive}
	if system == "linux" {
		packages[fmt.Sprintf("zabd_%s_%s.deb", version.Number, arch)], err = deb(arch, append(under("usr/bin", binaries), completions...))
	}
	return packages, err
}

func build(system, arch string) ([]file, error) {
	dir, err := os.MkdirTemp("", "zabd-release-")
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(dir)
	if _, err := runGo([]string{"GOOS=" + system, "GOARCH=" + arch}, "build", "-trimpath", "-ldflags=-s -w", "-o", dir, "zabd/cmd/..."); err != nil {
		return nil, err
	}
	var binaries []file
	for _, name := range commands {
		content, err := os.ReadFile(filepath.Join(dir, name))
		if err != nil {
			return nil, err
		}
		binaries = append(binaries, file{name, 0o755, content})
	}
	return binaries, nil
}

// shellCompletions asks a zabd that runs here, since the scripts are the same everywhere.
func shellCompletions() ([]file, error) {
	var files []file
	for _, shell := range []struct{ name, path string }{
		{"bash", "usr/share/bash-completion/completions/zabd"},
		{"zsh", "usr/share/zsh/vendor-completions/_zabd"},
		{"fish", "usr/share/fish/vendor_completions.d/zabd.fish"},
	} {
		script, err := runGo(nil, "run", "-trimpath", "zabd/cmd/zabd", "completion", shell.name)
		if err != nil {
			return nil, err
		}
		files = append(files, file{shell.path, 0o644, script})
	}
	return files, nil
}

func runGo(env []string, args ...string) ([]byte, error) {
	cmd := exec.Command("go", args...)
	cmd.Env = slices.Concat(os.Environ(), env, []string{"CGO_ENABLED=0"})
	cmd.Stderr = os.Stderr
	output, err := cmd.Output()
	if err != nil {
		return nil, fmt.Errorf("go %s: %w", strings.Join(args, " "), err)
	}
	return output, nil
}
