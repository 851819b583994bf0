train: {epochs: 0.2, batch_size: 32, loss: aam, margin_warmup: 0, optimizer: adamw, lr: 0.0001, freeze_batch_norm: true}
augment: {copies: 1, speeds: []}
