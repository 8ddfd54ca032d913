package main

import (
	_ "embed"
	"fmt"

	"zabd/internal/version"
)

var (
	//go:embed deb/control
	controlFormat string
	//go:embed deb/postinst
	postinst []byte
	//go:embed deb/prerm
	prerm []byte
	//go:embed deb/postrm
	postrm []byte
	//go:embed deb/zabd.service
	unit []byte
	//go:embed deb/zoo.cfg
	zooCfg []byte
)

const configPath = "etc/zabd/zoo.cfg"

// deb makes a Debian package of the files, a service and its settings.
func deb(arch string, files []file) ([]byte, error) {
	files = append(files, file{"lib/systemd/system/zabd.service", 0o644, unit}, file{configPath, 0o644, zooCfg})
	installedKiB := 0
	for _, f := range files {
		installedKiB += (len(f.content) + 1023) / 1024
	}
	data, err := tarball(files)
	if err != nil {
		return nil, err
	}
	control, err := tarball([]file{
		{"control", 0o644, fmt.Appendf(nil, controlFormat, version.Number, arch, installedKiB)},
		{"conffiles", 0o644, []byte("/" + configPath + "\n")},
		{"postinst", 0o755, postinst},
		{"prerm", 0o755, prerm},
		{"postrm", 0o755, postrm},
	})
	if err != nil {
		return nil, err
	}
	return ar([]file{{"debian-binary", 0o644, []byte("2.0\n")}, {"control.tar.gz", 0o644, control}, {"data.tar.gz", 0o644, data}}), nil
}

// ar writes the outer format of a .deb: a text header before each file, and
// each file padded to an even length.
func ar(files []file) []byte {
	out := []byte("!<arch>\n")
	for _, f := range files {
		out = fmt.Appendf(out, "%-16s%-12d%-6d%-6d%-8o%-10d`\n", f.path, archiveTime.Unix(), 0, 0, f.mode, len(f.content))
		out = append(out, f.content...)
		if len(f.content)%2 == 1 {
			out = append(out, '\n')
		}
	}
	return out
}
