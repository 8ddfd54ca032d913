//go:build !linux

package memlimit

// Only Linux applies these limits to the mappings that the Go runtime makes.

func getDataLimit() (Limit, error) { return Limit{}, nil }

func getAddressSpaceLimit() (Limit, error) { return Limit{}, nil }
