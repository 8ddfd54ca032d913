package admin

import (
	"fmt"
	"io"
	"runtime/debug"
	"strconv"
	"sync"
	"time"

	"zabd/internal/shell"
	"zabd/internal/version"
)

// A field is a named value that can be shown as text and as JSON.
type field struct {
	name  string
	value any
}

// fields keeps the order that the text forms need.
type fields []field

// object is a JSON object.
type object map[string]any

// print writes one line for each field, from a format with two verbs.
func (fs fields) print(w io.Writer, format string) {
	for _, f := range fs {
		fmt.Fprintf(w, format, f.name, shell.Escape(fmt.Sprint(f.value)))
	}
}

func (fs fields) object() object {
	out := make(object, len(fs))
	for _, f := range fs {
		out[f.name] = f.value
	}
	return out
}

// decimal is a number that is never printed with an exponent, which the
// parsers of mntr do not expect.
type decimal float64

func (d decimal) String() string { return strconv.FormatFloat(float64(d), 'f', -1, 64) }

// versionLine has the older of ZooKeeper's two forms of date, the only one that
// go-zookeeper parses. The date is the commit's, or 1970 if the build has none.
var versionLine = sync.OnceValue(func() string {
	built := time.Unix(0, 0)
	if info, ok := debug.ReadBuildInfo(); ok {
		for _, setting := range info.Settings {
			if at, err := time.Parse(time.RFC3339, setting.Value); setting.Key == "vcs.time" && err == nil {
				built = at
			}
		}
	}
	return version.ZooKeeper + ", built on " + built.UTC().Format("01/02/2006 15:04 MST")
})
