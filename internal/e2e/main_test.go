package e2e

import (
	"testing"

	"zabd/internal/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }
