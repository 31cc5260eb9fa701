// Command tessera is the benchmark's peer: Tessera's POSIX log behind HTTP. It appends each
// request's body, checks nothing, and answers once the entry is durable and in the tree.
package main

import (
	"context"
	"crypto/rand"
	"flag"
	"fmt"
	"io"
	"log"
	"net/http"
	"time"

	"github.com/transparency-dev/tessera"
	"github.com/transparency-dev/tessera/storage/posix"
	"golang.org/x/mod/sumdb/note"
)

// ballast spares it as many collections as chapd's does.
var ballast []byte

func main() {
	ballast = make([]byte, 32<<20)
	listen := flag.String("listen", "127.0.0.1:8080", "where to listen")
	dir := flag.String("dir", "", "the log's folder")
	batch := flag.Uint("batch", 64, "the most entries in a batch")
	flag.Parse()
	appender, err := open(*dir, *batch)
	if err != nil {
		log.Fatal(err)
	}
	http.HandleFunc("GET /readyz", func(http.ResponseWriter, *http.Request) {})
	http.HandleFunc("POST /chap", func(w http.ResponseWriter, r *http.Request) {
		body, err := io.ReadAll(r.Body)
		if err != nil {
			http.Error(w, err.Error(), http.StatusBadRequest)
			return
		}
		index, err := appender.Add(r.Context(), tessera.NewEntry(body))()
		if err != nil {
			http.Error(w, err.Error(), http.StatusInternalServerError)
			return
		}
		// The load needs these two members to go on.
		w.Header().Set("Content-Type", "application/json")
		fmt.Fprintf(w, `{"result":{"task_id":"tsk_%026d","state":"completed"}}`, index.Index)
	})
	log.Fatal(http.ListenAndServe(*listen, nil))
}

func open(dir string, batch uint) (*tessera.Appender, error) {
	key, _, err := note.GenerateKey(rand.Reader, "bench")
	if err != nil {
		return nil, err
	}
	signer, err := note.NewSigner(key)
	if err != nil {
		return nil, err
	}
	driver, err := posix.New(context.Background(), posix.Config{Path: dir})
	if err != nil {
		return nil, err
	}
	options := tessera.NewAppendOptions().WithCheckpointSigner(signer).WithBatching(batch, 10*time.Millisecond)
	appender, _, _, err := tessera.NewAppender(context.Background(), driver, options)
	return appender, err
}
