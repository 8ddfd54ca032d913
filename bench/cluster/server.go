package cluster

import "slices"

// Server is an implementation of ZooKeeper's protocol, and how to run it.
type Server struct {
	// Name is for reports.
	Name string
	// Command runs a member in the foreground once the path of its zoo.cfg is appended.
	Command []string
	// Binary is the zabd executable, for its other commands. It is empty for other servers.
	Binary string
	// Config holds the zoo.cfg lines that go with this server.
	Config []string
}

// Zabd runs the given zabd binary on its defaults. Flags go to "zabd serve".
func Zabd(binary string, flags ...string) Server {
	return Server{Name: "zabd", Binary: binary, Command: append([]string{binary, "serve"}, flags...)}
}

// Under returns the same server run by a wrapper, such as nice or taskset. The
// wrapper must replace itself with the server, so that signals reach it.
func (s Server) Under(wrapper ...string) Server {
	s.Command = slices.Concat(wrapper, s.Command)
	return s
}
