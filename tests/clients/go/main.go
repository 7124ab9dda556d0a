// Calls the server at the address given with grpc-go, and prints what came back as JSON.
// tests/e2e/api/test_grpc_languages.py generates the package `inference` and checks the report.
package main

import (
	"bytes"
	"context"
	"encoding/binary"
	"encoding/json"
	"io"
	"log"
	"os"
	"strconv"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/encoding/gzip"
	"google.golang.org/grpc/status"

	pb "thalassa.test/client/inference"
)

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func request(model string, count int) *pb.ModelInferRequest {
	input := &pb.ModelInferRequest_InferInputTensor{
		Name: "INPUT0", Datatype: "FP32", Shape: []int64{int64(count)},
	}
	return &pb.ModelInferRequest{
		ModelName: model, Inputs: []*pb.ModelInferRequest_InferInputTensor{input},
	}
}

func typed(model string, values ...float32) *pb.ModelInferRequest {
	message := request(model, len(values))
	message.Inputs[0].Contents = &pb.InferTensorContents{Fp32Contents: values}
	return message
}

func raw(model string, data []byte) *pb.ModelInferRequest {
	message := request(model, len(data)/4)
	message.RawInputContents = [][]byte{data}
	return message
}

func floats(response *pb.ModelInferResponse) []float32 {
	values := make([]float32, response.Outputs[0].Shape[0])
	must(binary.Decode(response.RawOutputContents[0], binary.LittleEndian, values))
	return values
}

func streamed(ctx context.Context, client pb.GRPCInferenceServiceClient) map[string][]float32 {
	stream := must(client.ModelStreamInfer(ctx))
	for n := range 3 {
		message := typed("double", float32(n))
		message.Id = strconv.Itoa(n)
		check(stream.Send(message))
	}
	check(stream.CloseSend())
	answers := map[string][]float32{}
	for {
		reply, err := stream.Recv()
		if err == io.EOF {
			return answers
		}
		check(err)
		answers[reply.InferResponse.Id] = floats(reply.InferResponse)
	}
}

func main() {
	plain := grpc.WithTransportCredentials(insecure.NewCredentials())
	connection := must(grpc.NewClient(os.Args[1], plain, grpc.WithDisableRetry()))
	defer connection.Close()
	client := pb.NewGRPCInferenceServiceClient(connection)
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()

	// Many times HTTP/2's first window, and within the client's default limit of 4 MiB.
	large := make([]byte, 3<<20)
	for n := range large {
		large[n] = byte(n % 251)
	}
	echoes := func(options ...grpc.CallOption) bool {
		response := must(client.ModelInfer(ctx, raw("echo", large), options...))
		return bytes.Equal(response.RawOutputContents[0], large)
	}
	_, absent := client.ModelInfer(ctx, typed("缺", 1))
	soon, cancelSoon := context.WithTimeout(ctx, 50*time.Millisecond)
	defer cancelSoon()
	_, late := client.ModelInfer(soon, typed("slow", 1))
	input := must(client.ModelMetadata(ctx, &pb.ModelMetadataRequest{Name: "double"})).Inputs[0]

	check(json.NewEncoder(os.Stdout).Encode(map[string]any{
		"ready":  must(client.ServerReady(ctx, &pb.ServerReadyRequest{})).Ready,
		"input":  []any{input.Name, input.Datatype, input.Shape},
		"typed":  floats(must(client.ModelInfer(ctx, typed("double", 1.5, -2)))),
		"large":  echoes(),
		"gzip":   echoes(grpc.UseCompressor(gzip.Name)),
		"stream": streamed(ctx, client),
		"absent": []any{status.Code(absent), status.Convert(absent).Message()},
		"late":   status.Code(late),
	}))
}
