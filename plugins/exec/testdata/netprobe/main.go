// Command netprobe is the HTTP server and client of the private network's tests.
package main

import (
	"context"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/url"
	"os"
	"strings"
)

func main() {
	switch arguments := os.Args[2:]; os.Args[1] {
	case "serve":
		serveAll(arguments)
	case "fetch": // from each socket address
		for _, address := range arguments {
			dial := func(context.Context, string, string) (net.Conn, error) { return net.Dial(getNetwork(address), address) }
			printResponse(&http.Transport{DialContext: dial}, "http://localhost/")
		}
	case "get": // a URL, optionally through a proxy
		transport := &http.Transport{}
		if len(arguments) > 1 {
			transport.Proxy = func(*http.Request) (*url.URL, error) { return url.Parse(arguments[1]) }
		}
		printResponse(transport, arguments[0])
	}
}

func getNetwork(address string) string {
	if strings.Contains(address, "/") {
		return "unix"
	}
	return "tcp"
}

// serveAll creates the file "listening" once every address is served.
func serveAll(addresses []string) {
	http.HandleFunc("/", func(response http.ResponseWriter, _ *http.Request) { fmt.Fprint(response, "served") })
	for _, address := range addresses {
		listener, err := net.Listen(getNetwork(address), address)
		if err != nil {
			log.Fatal(err)
		}
		go func() { log.Fatal(http.Serve(listener, nil)) }()
	}
	if err := os.WriteFile("listening", nil, 0o644); err != nil {
		log.Fatal(err)
	}
	select {}
}

func printResponse(transport *http.Transport, target string) {
	response, err := (&http.Client{Transport: transport}).Get(target)
	if err != nil {
		fmt.Println("failed:", err)
		return
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	fmt.Println(response.Status, string(body), err)
}
