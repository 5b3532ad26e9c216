/* Asks libllama one question about a GGUF file, over standard input and output.
 *
 *   driver logits FILE   int32 token ids in; float32 logits out, a row for each
 *   driver encode FILE   texts in, each ended by a zero byte; for each, int32 ids out, ended by -1
 *   driver stops FILE    int32 ids out: those that end generation
 *
 * llama.cpp's own programs print only the last position's logits, or round them.
 */
#include <llama.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_INPUT = 1 << 20 };
static char input[MOST_INPUT];
static llama_token ids[MOST_INPUT];

static void require(bool holds, const char *otherwise) {
    if (!holds) {
        fprintf(stderr, "driver: %s\n", otherwise);
        exit(1);
    }
}

static void logits(struct llama_model *model, size_t size) {
    int32_t count = size / sizeof(llama_token);
    struct llama_context_params settings = llama_context_default_params();
    settings.n_ctx = settings.n_batch = settings.n_ubatch = 256;
    settings.n_threads = settings.n_threads_batch = 1;
    /* By default attention works in float16. */
    settings.type_k = settings.type_v = GGML_TYPE_F32;
    settings.flash_attn_type = LLAMA_FLASH_ATTN_TYPE_DISABLED;
    struct llama_context *context = llama_init_from_model(model, settings);
    require(context, "llama.cpp made no context");

    memcpy(ids, input, size);
    struct llama_batch batch = llama_batch_get_one(ids, count);
    batch.logits = memset(malloc(count), 1, count);
    require(llama_decode(context, batch) == 0, "llama.cpp could not run the tokens");
    for (int32_t position = 0; position < count; position++)
        fwrite(llama_get_logits_ith(context, position), sizeof(float),
               llama_vocab_n_tokens(llama_model_get_vocab(model)), stdout);
}

static void encode(const struct llama_vocab *vocab, size_t size) {
    const bool with_bos_and_eos = true, finding_special_tokens = true;
    for (const char *text = input; text < input + size; text += strlen(text) + 1) {
        int32_t count = llama_tokenize(vocab, text, strlen(text), ids, MOST_INPUT - 1, with_bos_and_eos,
                                       finding_special_tokens);
        require(count >= 0, "a text has too many tokens");
        ids[count] = -1;
        fwrite(ids, sizeof(llama_token), count + 1, stdout);
    }
}

static void stops(const struct llama_vocab *vocab) {
    for (llama_token id = 0; id < llama_vocab_n_tokens(vocab); id++)
        if (llama_vocab_is_eog(vocab, id)) fwrite(&id, sizeof id, 1, stdout);
}

int main(int count, char **arguments) {
    require(count == 3, "expected a question and a file");
    const char *question = arguments[1];
    size_t size = fread(input, 1, MOST_INPUT - 1, stdin);
    require(feof(stdin), "the input is too long");

    ggml_backend_load_all();
    struct llama_model_params settings = llama_model_default_params();
    settings.vocab_only = strcmp(question, "logits") != 0;
    struct llama_model *model = llama_model_load_from_file(arguments[2], settings);
    require(model, "llama.cpp did not load the file");

    if (!settings.vocab_only) logits(model, size);
    else if (strcmp(question, "encode") == 0) encode(llama_model_get_vocab(model), size);
    else stops(llama_model_get_vocab(model));
    return fflush(stdout) != 0;
}
