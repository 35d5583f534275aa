// nvcc 13.0 made the other files of this folder from this one:
//
//   nvcc -fatbin store.cu -o none.fatbin -arch=compute_90 --compress-mode=none
//   nvcc -fatbin store.cu -o lz4.fatbin -arch=compute_90 --compress-mode=speed
//   nvcc -fatbin store.cu -o zstd.fatbin -arch=sm_90 --compress-mode=size
//   nvcc -fatbin store.cu -o several.fatbin -arch=compute_75 -code=compute_75
//        -gencode=arch=compute_80,code=compute_80 -gencode=arch=compute_100,code=compute_100
//   nvcc -fatbin store.cu -o too-new.fatbin -arch=compute_100
//   nvcc -fatbin store.cu -o no-ptx.fatbin -gencode=arch=compute_90,code=sm_90 --compress-mode=size
extern "C" __global__ void store(int* out, float) { out[threadIdx.x] = __CUDA_ARCH__; }
