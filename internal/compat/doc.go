// Package compat checks that clients cannot tell zabd from Apache ZooKeeper.
// It holds only tests, which drive real server processes on loopback.
//
// The tests of clients run other people's client libraries, with the programs
// in testdata, against three members.
//
// The differential test plays one seeded script to zabd and to ZooKeeper:
//
//	script      draws the steps, and learns from ZooKeeper's replies what exists
//	steer       keeps the script away from the known differences
//	player      sends one step to one server and records all that comes back
//	transcript  turns a record into lines in which the two servers must agree
//
// Each difference that steer avoids has a test of its own.
package compat
