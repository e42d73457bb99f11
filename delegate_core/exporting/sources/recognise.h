/* Tells whether an interpreter holds the exported model. Each function gives 0, or leaves the cause in `nn->error`. */
#ifndef RECOGNISE_H
#define RECOGNISE_H

#include "runtime.h"
#include "tflite.h"

/* tflite.h has most pointers as integers. */
#define INTS(address) ((const TfLiteIntArray *)(address))

/* The context of a subgraph, for the caller to release, or NULL if there is no such subgraph. */
TfLiteContext *acquire_subgraph(TfLiteContext *context, int index);

/* Every subgraph has the same nodes, tensors, weights and partitions. */
int recognise_model(nn_library *nn, TfLiteContext *context);

/* The inputs of a subgraph have the exported shapes. With `or_stated`, those in the model's file will also do. */
int check_inputs(nn_library *nn, const TfLiteContext *context, const plan_subgraph *subgraph, bool or_stated);
int check_shape(nn_library *nn, const TfLiteContext *context, uint32_t tensor, nn_list shape);

/* The plan's partition for one that TFLite has made, or NULL. */
const plan_partition *find_partition(const plan_subgraph *subgraph, const TfLiteDelegateParams *made);

/* New arrays from malloc, or NULL. */
TfLiteIntArray *new_ints(nn_list list);
TfLiteIntArray *delegated_nodes(const plan_subgraph *subgraph);

#endif
