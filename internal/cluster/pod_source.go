package cluster

import (
	"bufio"
	"context"
	"io"
	"net/http"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/rest"
	toolscache "k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"
	"sigs.k8s.io/controller-runtime/pkg/cache"

	"berth.dev/berth/api/v1alpha1"
)

// TrimmingCacheOptions is CacheOptions for a cache that decodes only those fields of a pod that it keeps, and reads Slots quickly.
func TrimmingCacheOptions(config *rest.Config, scheme *runtime.Scheme) (cache.Options, error) {
	config = rest.CopyConfig(config)
	config.APIPath, config.GroupVersion = "/api", &corev1.SchemeGroupVersion
	config.ContentType, config.AcceptContentTypes = runtime.ContentTypeProtobuf, runtime.ContentTypeProtobuf+","+runtime.ContentTypeJSON
	config.NegotiatedSerializer = trimming{serializer.NewCodecFactory(scheme).WithoutConversion()}
	client, err := rest.RESTClientFor(config)
	options := CacheOptions()
	options.NewInformer = func(source toolscache.ListerWatcher, obj runtime.Object, resync time.Duration, indexers toolscache.Indexers) toolscache.SharedIndexInformer {
		switch obj.(type) {
		case *corev1.Pod:
			source = podSource(client)
		case *v1alpha1.Slot:
			source = withSlotDecoder(source, client)
		}
		return toolscache.NewSharedIndexInformer(source, obj, resync, indexers)
	}
	return options, err
}

func podSource(client rest.Interface) *toolscache.ListWatch {
	source := toolscache.NewListWatchFromClient(client, "pods", corev1.NamespaceAll, fields.Everything())
	return &toolscache.ListWatch{
		ListWithContextFunc: source.ListWithContext,
		WatchFuncWithContext: func(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
			direct, err := watchWith(ctx, client.Get().Resource("pods"), options, runtime.ContentTypeProtobuf, newPodDecoder)
			if err != nil {
				return nil, err
			}
			return queued(direct), nil
		},
	}
}

// watchWith starts a watch that has its own decoder.
func watchWith(ctx context.Context, request *rest.Request, options metav1.ListOptions, format string, decoder func(io.Reader, io.Closer) watch.Decoder) (watch.Interface, error) {
	options.Watch = true
	body, err := request.SetHeader("Accept", format).VersionedParams(&options, metav1.ParameterCodec).Stream(ctx)
	if err != nil {
		return nil, err
	}
	reporter := apierrors.NewClientErrorReporter(http.StatusInternalServerError, http.MethodGet, "ClientWatchDecoding")
	// HTTP/2 answers many small reads with a frame each.
	return watch.NewStreamWatcherWithLogger(klog.FromContext(ctx), decoder(bufio.NewReaderSize(body, 64<<10), body), reporter), nil
}

// queued lets a watch decode its next events while the informer packs the last ones.
func queued(direct watch.Interface) watch.Interface {
	events := make(chan watch.Event, 1000)
	proxy := watch.NewProxyWatcher(events)
	go func() {
		<-proxy.StopChan()
		direct.Stop()
	}()
	go func() {
		defer close(events)
		for event := range direct.ResultChan() {
			select {
			case events <- event:
			case <-proxy.StopChan():
				return
			}
		}
	}()
	return proxy
}

// trimming trims protobuf lists of pods before it decodes them.
type trimming struct{ runtime.NegotiatedSerializer }

func (t trimming) SupportedMediaTypes() []runtime.SerializerInfo {
	formats := slices.Clone(t.NegotiatedSerializer.SupportedMediaTypes())
	for i, format := range formats {
		if format.MediaType == runtime.ContentTypeProtobuf {
			formats[i].Serializer = listDecoder{format.Serializer}
		}
	}
	return formats
}

type listDecoder struct{ runtime.Serializer }

func (d listDecoder) Decode(data []byte, defaults *schema.GroupVersionKind, into runtime.Object) (runtime.Object, *schema.GroupVersionKind, error) {
	return d.Serializer.Decode(trimList(nil, data), defaults, into)
}
