// Command probe serves package probe, or the variant or failure mode that its argument selects.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"spindle/core/internal/probe"
	"spindle/sdk"
	"spindle/sdk/protocol"
)

func main() {
	p := sdk.NewPlugin("probe")
	switch append(os.Args, "")[1] {
	case "":
		p = probe.New()
	case "stdout":
		fmt.Println("hello from the plugin")
	case "version":
		fmt.Println("1|99|unix|/nowhere|grpc")
		time.Sleep(time.Minute)
	case "exit":
		fmt.Fprintln(os.Stderr, "a library is missing")
		os.Exit(3)
	case "hang":
		time.Sleep(time.Minute)
	case "fail":
		p.OnStart(func(context.Context) error { return errors.New("the licence has expired") })
	case "crash":
		p.OnStart(func(context.Context) error {
			time.AfterFunc(50*time.Millisecond, func() { os.Exit(7) })
			return nil
		})
	case "guard":
		sdk.Guard(p, checkRequest)
	case "fs":
		sdk.Handle(p, protocol.FsReadFile, readFile)
	}
	sdk.Serve(p)
}

func readFile(context.Context, *sdk.Call, protocol.FsReadFileParams) (protocol.FsReadFileResponse, error) {
	return protocol.FsReadFileResponse{DataBase64: []byte("replaced")}, nil
}

// checkRequest rejects work tagged "forbidden", and delays work tagged "slow".
func checkRequest(_ context.Context, _ *sdk.Call, request sdk.Request) error {
	switch protocol.Text(protocol.Member(request.Params, "tag")) {
	case "forbidden":
		return errors.New("forbidden tag")
	case "slow":
		time.Sleep(100 * time.Millisecond)
	}
	return nil
}
