// Package e2e holds the tests that drive real zabd processes from outside, as
// clients and operators do. It has no code of its own.
//
// Each test starts its own cluster with testenv.StartCluster, on loopback.
package e2e
