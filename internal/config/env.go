package config

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"regexp"
	"strings"

	"gopkg.in/yaml.v3"
)

var (
	reference    = regexp.MustCompile(`\$\{([^{}\n]*)\}`)
	variableName = regexp.MustCompile(`^[A-Za-z_][A-Za-z0-9_]*$`)
	unmasker     = strings.NewReplacer("\ufdd0", "${", "\ufdd1", "}")
)

var errNotSet = errors.New("is not set")

// maskReferences hides the braces of ${NAME} from the YAML parser, which would
// take them for structure in {codec: ${NAME}}. Unicode sets the two stand-ins
// aside for a program's internal use.
func maskReferences(text string) string {
	return reference.ReplaceAllString(text, "\ufdd0${1}\ufdd1")
}

func unmaskReferences(n *yaml.Node) {
	n.Value = unmasker.Replace(n.Value)
	for _, child := range n.Content {
		unmaskReferences(child)
	}
}

// expand replaces each ${NAME} in a value. It runs after parsing, so that no
// variable can change the file's structure.
func expand(value string) (string, error) {
	if strings.Count(value, "${") != len(reference.FindAllString(value, -1)) {
		return "", fmt.Errorf("%q has a ${ with no closing }", value)
	}
	var first error
	expanded := reference.ReplaceAllStringFunc(value, func(ref string) string {
		content, err := lookUp(ref[len("${") : len(ref)-len("}")])
		first = cmp.Or(first, err)
		return content
	})
	return expanded, first
}

func lookUp(name string) (string, error) {
	if !variableName.MatchString(name) {
		return "", fmt.Errorf("${%s} is not a variable's name; only plain ${NAME} is understood", name)
	}
	content, ok := os.LookupEnv(name)
	if !ok {
		return "", fmt.Errorf("environment variable %s %w", name, errNotSet)
	}
	return content, nil
}
