package config

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"gopkg.in/yaml.v3"

	"kproxy/internal/credentials"
	"kproxy/proxy"
)

// file takes a path, from the configuration's folder if it is relative. Links
// stay unresolved, since Kubernetes renews a file by swapping one.
func file(dst *string) field {
	path := scalar(dst, parsePath)
	return optional(bind(dst, func(d *decoder, key string, n *yaml.Node) {
		if path.set(d, key, n); *dst != "" && !filepath.IsAbs(*dst) {
			folder, _ := filepath.Split(d.file)
			*dst = folder + *dst // Join would take ".." back through a link
		}
	}))
}

func parsePath(text string) (string, error) {
	if strings.Contains(text, "\n") {
		return "", errors.New("this has several lines, so it is not a file's path")
	}
	return text, nil
}

// LoadCredentials is credentials.Load, with an error that is safe to show.
func LoadCredentials(s proxy.Security) (*credentials.Store, error) {
	// A password_file that is not there may be the password itself.
	if s.SASL != nil {
		_, err := os.Stat(s.SASL.PasswordFile)
		if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
			s.SASL = nil
			_, others := credentials.Load(s)
			return nil, errors.Join(others, fmt.Errorf("%s: %w (the path is not shown, in case it is the password)", passwordKey, pathErr.Err))
		}
	}
	return credentials.Load(s)
}
