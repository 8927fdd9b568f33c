// Fetch installs programs into the tests' cache, as a test would, and prints their paths.
//
//	fetch PROGRAM...
//	fetch -pip REQUIREMENT...
package main

import (
	"flag"
	"fmt"
	"log"

	"kproxy/e2e/internal/tools"
)

func main() {
	log.SetFlags(0)
	pip := flag.Bool("pip", false, "take pip requirements, and print the path of a Python that has them")
	flag.Parse()
	if *pip {
		report(tools.FetchPython(flag.Args()))
		return
	}
	for _, program := range flag.Args() {
		report(tools.Fetch(program))
	}
}

func report(path string, err error) {
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(path)
}
