// Package column builds PostgreSQL arrays in their binary wire form, a value at
// a time. On the write path that saves pgx's reflection, and copies of every byte.
package column

import (
	"encoding/binary"
	"time"

	"github.com/jackc/pgx/v5/pgtype"
)

// A Value is a type that a column can hold: bigint, boolean, bytea, text or
// timestamptz. A nil []byte and the zero time are NULL.
type Value interface {
	int64 | bool | []byte | string | time.Time
}

// Of is an array of T. The zero value is empty.
type Of[T Value] struct {
	data   []byte
	length uint32
}

// Any is a column of any type.
type Any interface {
	// Encode returns the array, which is valid until the column changes.
	Encode() []byte
	// Reset empties the column, and keeps its memory unless that is large.
	Reset()
}

const (
	headerSize = 20
	null       = 1<<32 - 1
	// epoch is 2000-01-01 in Unix microseconds.
	epoch = 946_684_800_000_000
)

func (c *Of[T]) started() []byte {
	if len(c.data) == 0 {
		return append(c.data, make([]byte, headerSize)...)
	}
	return c.data
}

// Add appends a value.
func (c *Of[T]) Add(value T) {
	order, data := binary.BigEndian, c.started()
	switch v := any(&value).(type) {
	case *int64:
		data = order.AppendUint64(order.AppendUint32(data, 8), uint64(*v))
	case *bool:
		if data = append(order.AppendUint32(data, 1), 0); *v {
			data[len(data)-1] = 1
		}
	case *string:
		data = append(order.AppendUint32(data, uint32(len(*v))), *v...)
	case *[]byte:
		if *v == nil {
			data = order.AppendUint32(data, null)
		} else {
			data = append(order.AppendUint32(data, uint32(len(*v))), *v...)
		}
	case *time.Time:
		if v.IsZero() {
			data = order.AppendUint32(data, null)
		} else {
			data = order.AppendUint64(order.AppendUint32(data, 8), uint64(v.UnixMicro()-epoch))
		}
	}
	c.data, c.length = data, c.length+1
}

// Len returns the number of values.
func (c *Of[T]) Len() int { return int(c.length) }

// Encode implements [Any].
func (c *Of[T]) Encode() []byte {
	var element uint32
	switch any((*T)(nil)).(type) {
	case *int64:
		element = pgtype.Int8OID
	case *bool:
		element = pgtype.BoolOID
	case *string:
		element = pgtype.TextOID
	case *[]byte:
		element = pgtype.ByteaOID
	case *time.Time:
		element = pgtype.TimestamptzOID
	}
	c.data = c.started()
	// One dimension, which may hold nulls; the type; the length; the first index.
	for i, field := range [...]uint32{1, 1, element, c.length, 1} {
		binary.BigEndian.PutUint32(c.data[4*i:], field)
	}
	return c.data
}

// Reset implements [Any].
func (c *Of[T]) Reset() {
	if c.data, c.length = c.data[:0], 0; cap(c.data) > 256<<10 {
		c.data = nil
	}
}
