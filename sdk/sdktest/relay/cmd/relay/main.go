// Command relay is a plugin for tests; see [relay].
package main

import (
	"spindle/sdk"
	"spindle/sdk/sdktest/relay"
)

func main() { sdk.Serve(relay.New()) }
