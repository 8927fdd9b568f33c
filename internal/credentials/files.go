package credentials

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"time"
)

// maxFileBytes is several times a system's whole list of authorities.
const maxFileBytes = 4 << 20

// A source is one credential, and the files that it is made from.
type source[T any] struct {
	paths []string
	parse func(paths []string, contents [][]byte) (T, error)

	// contents are those last parsed, and err is what was wrong with them.
	contents [][]byte
	err      error
	// value is the last good one.
	value T
}

// refresh reports whether value has changed. Contents are compared, since a
// swapped symlink or a copied file may keep its size and time.
func (s *source[T]) refresh() (changed bool, _ error) {
	contents := make([][]byte, len(s.paths))
	for i, path := range s.paths {
		var err error
		if contents[i], err = readFile(path); err != nil {
			return false, err
		}
	}
	if slices.EqualFunc(contents, s.contents, bytes.Equal) {
		return false, s.err
	}
	value, err := s.parse(s.paths, contents)
	if s.contents, s.err = contents, err; err == nil {
		s.value = value
	}
	return err == nil, err
}

func readFile(path string) ([]byte, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	data, err := io.ReadAll(io.LimitReader(f, maxFileBytes+1))
	if len(data) > maxFileBytes {
		return nil, fmt.Errorf("%s is over 4MiB, so it is hardly a certificate, a key or a password", path)
	}
	return bytes.TrimPrefix(data, []byte("\ufeff")), err
}

type keyPair struct {
	tls.Certificate
	// expiry is the chain's earliest.
	expiry time.Time
}

func keyPairSource(certFile, keyFile string) *source[*keyPair] {
	return &source[*keyPair]{paths: []string{certFile, keyFile}, parse: parseKeyPair}
}

func parseKeyPair(paths []string, contents [][]byte) (*keyPair, error) {
	chain, err := parseCertificates(paths[0], contents[0])
	if err != nil {
		return nil, err
	}
	if bytes.Contains(contents[1], []byte("ENCRYPTED PRIVATE KEY")) || bytes.Contains(contents[1], []byte("Proc-Type: 4,ENCRYPTED")) {
		return nil, fmt.Errorf("%s is encrypted; decrypt it with openssl pkey", paths[1])
	}
	pair, err := tls.X509KeyPair(contents[0], contents[1])
	if err != nil {
		return nil, fmt.Errorf("%s with the key %s: %w", paths[0], paths[1], err)
	}
	return &keyPair{pair, slices.MinFunc(chain, byExpiry).NotAfter}, nil
}

type authorities struct {
	pool *x509.CertPool
	// expiry is the latest, since a file keeps the old authority through a rotation.
	expiry time.Time
}

func authoritySource(file string) *source[*authorities] {
	return &source[*authorities]{paths: []string{file}, parse: parseAuthorities}
}

func parseAuthorities(paths []string, contents [][]byte) (*authorities, error) {
	certs, err := parseCertificates(paths[0], contents[0])
	if err != nil {
		return nil, err
	}
	pool := x509.NewCertPool()
	for _, cert := range certs {
		pool.AddCert(cert)
	}
	return &authorities{pool, slices.MaxFunc(certs, byExpiry).NotAfter}, nil
}

func byExpiry(a, b *x509.Certificate) int { return a.NotAfter.Compare(b.NotAfter) }

// parseCertificates takes all or none. The standard library passes over a
// damaged block, so a half-written file would replace a whole one.
func parseCertificates(path string, data []byte) ([]*x509.Certificate, error) {
	var certs []*x509.Certificate
	blocks := 0
	for block, rest := pem.Decode(data); block != nil; block, rest = pem.Decode(rest) {
		if blocks++; block.Type != "CERTIFICATE" {
			continue
		}
		cert, err := x509.ParseCertificate(block.Bytes)
		if err != nil {
			return nil, fmt.Errorf("%s: certificate %d: %w", path, len(certs)+1, err)
		}
		certs = append(certs, cert)
	}
	switch {
	case blocks < bytes.Count(data, []byte("-----BEGIN")):
		return nil, fmt.Errorf("%s has a PEM block that is damaged or cut short", path)
	case len(certs) == 0:
		return nil, fmt.Errorf("%s holds no certificate in PEM; a JKS or PKCS #12 store must be converted", path)
	}
	return certs, nil
}

func passwordSource(file string) *source[string] {
	return &source[string]{paths: []string{file}, parse: parsePassword}
}

func parsePassword(paths []string, contents [][]byte) (string, error) {
	switch password := bytes.TrimRight(contents[0], "\r\n"); {
	case len(password) == 0:
		return "", errors.New(paths[0] + " holds no password")
	case bytes.ContainsAny(password, "\n\x00"):
		return "", errors.New(paths[0] + " must hold the password alone, on one line and in UTF-8")
	default:
		return string(password), nil
	}
}
