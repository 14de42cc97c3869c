CREATE TABLE public.goods (
    code character varying(128) NOT NULL,
    units bigint,
    revision bigint DEFAULT 0 NOT NULL,
    title character varying(40) DEFAULT 'untitled'::character varying
);
CREATE TABLE public.stockcas_adjustments (
    kind character varying(16) NOT NULL,
    id text NOT NULL COLLATE pg_catalog."C",
    content text NOT NULL,
    note text
);
CREATE TABLE public.stockcas_counts (
    sku text NOT NULL COLLATE pg_catalog."C",
    as_of bigint NOT NULL
);
CREATE TABLE public.stockcas_events (
    id bigint NOT NULL,
    order_id text NOT NULL COLLATE pg_catalog."C",
    kind character varying(16) NOT NULL,
    state character varying(16) NOT NULL,
    buyer text COLLATE pg_catalog."C",
    created_at bigint NOT NULL
);
ALTER TABLE public.stockcas_events ALTER COLUMN id ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME public.stockcas_events_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);
CREATE TABLE public.stockcas_movements (
    id bigint NOT NULL,
    sku text NOT NULL COLLATE pg_catalog."C",
    kind character varying(16) NOT NULL,
    order_id text COLLATE pg_catalog."C",
    adjustment_id text COLLATE pg_catalog."C",
    delta bigint NOT NULL,
    balance bigint,
    created_at bigint NOT NULL
);
ALTER TABLE public.stockcas_movements ALTER COLUMN id ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME public.stockcas_movements_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);
CREATE TABLE public.stockcas_orders (
    id text NOT NULL COLLATE pg_catalog."C",
    state character varying(16) NOT NULL,
    buyer text COLLATE pg_catalog."C",
    created_at bigint NOT NULL,
    expires_at bigint
);
CREATE TABLE public.stockcas_rules (
    sku text NOT NULL COLLATE pg_catalog."C",
    per_buyer bigint,
    opens bigint,
    closes bigint
);
CREATE TABLE public.stockcas_schema (
    version bigint NOT NULL
);
CREATE TABLE public.stockcas_settings (
    id bigint NOT NULL,
    stock_table text NOT NULL,
    sku_column text NOT NULL,
    quantity_column text NOT NULL,
    version_column text NOT NULL,
    events bigint NOT NULL,
    pruned_before bigint
);
CREATE TABLE public.stockcas_totals (
    sku text NOT NULL COLLATE pg_catalog."C",
    through_id bigint NOT NULL,
    balance bigint NOT NULL,
    ordered bigint NOT NULL
);
INSERT INTO public.goods VALUES ('EXTRA', 30, 8, 'untitled');
INSERT INTO public.goods VALUES ('OVER', 5, 0, 'untitled');
INSERT INTO public.goods VALUES ('SOON', 5, 0, 'untitled');
INSERT INTO public.goods VALUES ('UNTOUCHED', 9007199254740993, 0, 'untitled');
INSERT INTO public.goods VALUES ('CABLE', 65, 7, 'untitled');
INSERT INTO public.goods VALUES ('PHONE', 101, 8, 'untitled');
INSERT INTO public.goods VALUES ('LIMITED', 8, 1, 'untitled');
INSERT INTO public.goods VALUES ('007', 8, 1, 'untitled');
INSERT INTO public.goods VALUES ('O''Brien "5\8" 100%', 8, 1, 'untitled');
INSERT INTO public.goods VALUES ('phone', 8, 1, 'untitled');
INSERT INTO public.goods VALUES ('~tilde', 8, 1, 'untitled');
INSERT INTO public.goods VALUES ('éééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééé', 8, 1, 'untitled');
INSERT INTO public.goods VALUES ('茶 壶', 8, 1, 'untitled');
INSERT INTO public.goods VALUES ('RESEEDED', 8, 2, 'untitled');
INSERT INTO public.goods VALUES ('LAST', 0, 1, 'untitled');
INSERT INTO public.stockcas_adjustments VALUES ('amend', 'edit-1', 'late
EXTRA	4', NULL);
INSERT INTO public.stockcas_adjustments VALUES ('refund', 'broken-1', 'late
EXTRA	1
	not restocked', NULL);
INSERT INTO public.stockcas_adjustments VALUES ('adjust', 'damage-1', '
EXTRA	-2', 'water damage');
INSERT INTO public.stockcas_adjustments VALUES ('count', 'shelf-1', '
EXTRA	30
	as of 1798549113970', NULL);
INSERT INTO public.stockcas_adjustments VALUES ('refund', 'return-1', 'part-refunded
PHONE	2', NULL);
INSERT INTO public.stockcas_adjustments VALUES ('restock', 'delivery-1', '
CABLE	20
PHONE	10', NULL);
INSERT INTO public.stockcas_counts VALUES ('EXTRA', 1798549113970);
INSERT INTO public.stockcas_events OVERRIDING SYSTEM VALUE VALUES (1, 'late', 'hold', 'held', 'cat', 1798549111507);
INSERT INTO public.stockcas_events OVERRIDING SYSTEM VALUE VALUES (2, 'late', 'amend', 'held', 'cat', 1798549111563);
INSERT INTO public.stockcas_events OVERRIDING SYSTEM VALUE VALUES (3, 'late', 'expire', 'expired', 'cat', 1798549113738);
INSERT INTO public.stockcas_events OVERRIDING SYSTEM VALUE VALUES (4, 'late', 'confirm', 'sold', 'cat', 1798549113791);
INSERT INTO public.stockcas_events OVERRIDING SYSTEM VALUE VALUES (5, 'late', 'refund', 'sold', 'cat', 1798549113867);
INSERT INTO public.stockcas_events OVERRIDING SYSTEM VALUE VALUES (6, 'sold', 'sell', 'sold', 'ann', 1798549114080);
INSERT INTO public.stockcas_events OVERRIDING SYSTEM VALUE VALUES (7, 'confirmed', 'hold', 'held', NULL, 1798549114117);
INSERT INTO public.stockcas_events OVERRIDING SYSTEM VALUE VALUES (8, 'confirmed', 'confirm', 'sold', NULL, 1798549114152);
INSERT INTO public.stockcas_events OVERRIDING SYSTEM VALUE VALUES (9, 'held', 'hold', 'held', 'bob', 1798549114187);
INSERT INTO public.stockcas_events OVERRIDING SYSTEM VALUE VALUES (10, 'held', 'extend', 'held', 'bob', 1798549114228);
INSERT INTO public.stockcas_events OVERRIDING SYSTEM VALUE VALUES (11, 'cancelled', 'hold', 'held', NULL, 1798549114265);
INSERT INTO public.stockcas_events OVERRIDING SYSTEM VALUE VALUES (12, 'cancelled', 'cancel', 'cancelled', NULL, 1798549114303);
INSERT INTO public.stockcas_events OVERRIDING SYSTEM VALUE VALUES (13, 'expired', 'hold', 'held', NULL, 1798549114347);
INSERT INTO public.stockcas_events OVERRIDING SYSTEM VALUE VALUES (14, 'expired', 'expire', 'expired', NULL, 1798549115500);
INSERT INTO public.stockcas_events OVERRIDING SYSTEM VALUE VALUES (15, 'refunded', 'sell', 'sold', NULL, 1798549115551);
INSERT INTO public.stockcas_events OVERRIDING SYSTEM VALUE VALUES (16, 'refunded', 'refund', 'refunded', NULL, 1798549115587);
INSERT INTO public.stockcas_events OVERRIDING SYSTEM VALUE VALUES (17, 'part-refunded', 'sell', 'sold', NULL, 1798549115620);
INSERT INTO public.stockcas_events OVERRIDING SYSTEM VALUE VALUES (18, 'part-refunded', 'refund', 'sold', NULL, 1798549115655);
INSERT INTO public.stockcas_events OVERRIDING SYSTEM VALUE VALUES (19, 'tombstone', 'cancel', 'cancelled', NULL, 1798549115690);
INSERT INTO public.stockcas_events OVERRIDING SYSTEM VALUE VALUES (20, 'at-limit', 'sell', 'sold', 'ann', 1798549115885);
INSERT INTO public.stockcas_events OVERRIDING SYSTEM VALUE VALUES (21, '订单 1', 'sell', 'sold', 'Zoë', 1798549115921);
INSERT INTO public.stockcas_events OVERRIDING SYSTEM VALUE VALUES (22, 'before-reseed', 'sell', 'sold', NULL, 1798549115956);
INSERT INTO public.stockcas_events OVERRIDING SYSTEM VALUE VALUES (23, 'overdue', 'hold', 'held', NULL, 1798549116027);
INSERT INTO public.stockcas_movements OVERRIDING SYSTEM VALUE VALUES (2, 'EXTRA', 'hold', 'late', NULL, -1, 36, 1798549111507);
INSERT INTO public.stockcas_movements OVERRIDING SYSTEM VALUE VALUES (3, 'EXTRA', 'amend', 'late', 'edit-1', -3, 33, 1798549111563);
INSERT INTO public.stockcas_movements OVERRIDING SYSTEM VALUE VALUES (4, 'EXTRA', 'expire', 'late', NULL, 4, 37, 1798549113738);
INSERT INTO public.stockcas_movements OVERRIDING SYSTEM VALUE VALUES (5, 'EXTRA', 'confirm_late', 'late', NULL, -4, 33, 1798549113791);
INSERT INTO public.stockcas_movements OVERRIDING SYSTEM VALUE VALUES (6, 'EXTRA', 'refund', 'late', 'broken-1', 1, 34, 1798549113867);
INSERT INTO public.stockcas_movements OVERRIDING SYSTEM VALUE VALUES (7, 'EXTRA', 'write_off', 'late', 'broken-1', -1, 33, 1798549113867);
INSERT INTO public.stockcas_movements OVERRIDING SYSTEM VALUE VALUES (8, 'EXTRA', 'adjust', NULL, 'damage-1', -2, 31, 1798549113901);
INSERT INTO public.stockcas_movements OVERRIDING SYSTEM VALUE VALUES (9, 'EXTRA', 'count', NULL, 'shelf-1', -1, 30, 1798549113970);
INSERT INTO public.stockcas_movements OVERRIDING SYSTEM VALUE VALUES (10, 'CABLE', 'sell', 'sold', NULL, -3, 47, 1798549114080);
INSERT INTO public.stockcas_movements OVERRIDING SYSTEM VALUE VALUES (11, 'PHONE', 'sell', 'sold', NULL, -2, 98, 1798549114080);
INSERT INTO public.stockcas_movements OVERRIDING SYSTEM VALUE VALUES (12, 'PHONE', 'hold', 'confirmed', NULL, -1, 97, 1798549114117);
INSERT INTO public.stockcas_movements OVERRIDING SYSTEM VALUE VALUES (13, 'PHONE', 'confirm', 'confirmed', NULL, 0, 97, 1798549114152);
INSERT INTO public.stockcas_movements OVERRIDING SYSTEM VALUE VALUES (14, 'PHONE', 'hold', 'held', NULL, -3, 94, 1798549114187);
INSERT INTO public.stockcas_movements OVERRIDING SYSTEM VALUE VALUES (15, 'CABLE', 'hold', 'cancelled', NULL, -4, 43, 1798549114265);
INSERT INTO public.stockcas_movements OVERRIDING SYSTEM VALUE VALUES (16, 'CABLE', 'cancel', 'cancelled', NULL, 4, 47, 1798549114303);
INSERT INTO public.stockcas_movements OVERRIDING SYSTEM VALUE VALUES (17, 'CABLE', 'hold', 'expired', NULL, -5, 42, 1798549114347);
INSERT INTO public.stockcas_movements OVERRIDING SYSTEM VALUE VALUES (18, 'CABLE', 'expire', 'expired', NULL, 5, 47, 1798549115500);
INSERT INTO public.stockcas_movements OVERRIDING SYSTEM VALUE VALUES (19, 'PHONE', 'sell', 'refunded', NULL, -4, 90, 1798549115551);
INSERT INTO public.stockcas_movements OVERRIDING SYSTEM VALUE VALUES (20, 'PHONE', 'refund', 'refunded', NULL, 4, 94, 1798549115587);
INSERT INTO public.stockcas_movements OVERRIDING SYSTEM VALUE VALUES (21, 'CABLE', 'sell', 'part-refunded', NULL, -2, 45, 1798549115620);
INSERT INTO public.stockcas_movements OVERRIDING SYSTEM VALUE VALUES (22, 'PHONE', 'sell', 'part-refunded', NULL, -5, 89, 1798549115620);
INSERT INTO public.stockcas_movements OVERRIDING SYSTEM VALUE VALUES (23, 'PHONE', 'refund', 'part-refunded', 'return-1', 2, 91, 1798549115655);
INSERT INTO public.stockcas_movements OVERRIDING SYSTEM VALUE VALUES (24, 'CABLE', 'restock', NULL, 'delivery-1', 20, 65, 1798549115731);
INSERT INTO public.stockcas_movements OVERRIDING SYSTEM VALUE VALUES (25, 'PHONE', 'restock', NULL, 'delivery-1', 10, 101, 1798549115731);
INSERT INTO public.stockcas_movements OVERRIDING SYSTEM VALUE VALUES (26, 'LIMITED', 'sell', 'at-limit', NULL, -2, 8, 1798549115885);
INSERT INTO public.stockcas_movements OVERRIDING SYSTEM VALUE VALUES (27, '007', 'sell', '订单 1', NULL, -1, 8, 1798549115921);
INSERT INTO public.stockcas_movements OVERRIDING SYSTEM VALUE VALUES (28, 'O''Brien "5\8" 100%', 'sell', '订单 1', NULL, -1, 8, 1798549115921);
INSERT INTO public.stockcas_movements OVERRIDING SYSTEM VALUE VALUES (29, 'phone', 'sell', '订单 1', NULL, -1, 8, 1798549115921);
INSERT INTO public.stockcas_movements OVERRIDING SYSTEM VALUE VALUES (30, '~tilde', 'sell', '订单 1', NULL, -1, 8, 1798549115921);
INSERT INTO public.stockcas_movements OVERRIDING SYSTEM VALUE VALUES (31, 'éééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééé', 'sell', '订单 1', NULL, -1, 8, 1798549115921);
INSERT INTO public.stockcas_movements OVERRIDING SYSTEM VALUE VALUES (32, '茶 壶', 'sell', '订单 1', NULL, -1, 8, 1798549115921);
INSERT INTO public.stockcas_movements OVERRIDING SYSTEM VALUE VALUES (33, 'RESEEDED', 'sell', 'before-reseed', NULL, -1, 2, 1798549115956);
INSERT INTO public.stockcas_movements OVERRIDING SYSTEM VALUE VALUES (34, 'RESEEDED', 'seed', NULL, NULL, 6, 8, 1798549115979);
INSERT INTO public.stockcas_movements OVERRIDING SYSTEM VALUE VALUES (35, 'LAST', 'hold', 'overdue', NULL, -1, 0, 1798549116027);
INSERT INTO public.stockcas_orders VALUES ('late', 'sold', 'cat', 1798549111507, NULL);
INSERT INTO public.stockcas_orders VALUES ('sold', 'sold', 'ann', 1798549114080, NULL);
INSERT INTO public.stockcas_orders VALUES ('confirmed', 'sold', NULL, 1798549114117, NULL);
INSERT INTO public.stockcas_orders VALUES ('held', 'held', 'bob', 1798549114187, 1798635514228);
INSERT INTO public.stockcas_orders VALUES ('cancelled', 'cancelled', NULL, 1798549114265, NULL);
INSERT INTO public.stockcas_orders VALUES ('expired', 'expired', NULL, 1798549114347, NULL);
INSERT INTO public.stockcas_orders VALUES ('refunded', 'refunded', NULL, 1798549115551, NULL);
INSERT INTO public.stockcas_orders VALUES ('part-refunded', 'sold', NULL, 1798549115620, NULL);
INSERT INTO public.stockcas_orders VALUES ('tombstone', 'cancelled', NULL, 1798549115690, NULL);
INSERT INTO public.stockcas_orders VALUES ('at-limit', 'sold', 'ann', 1798549115885, NULL);
INSERT INTO public.stockcas_orders VALUES ('订单 1', 'sold', 'Zoë', 1798549115921, NULL);
INSERT INTO public.stockcas_orders VALUES ('before-reseed', 'sold', NULL, 1798549115956, NULL);
INSERT INTO public.stockcas_orders VALUES ('overdue', 'held', NULL, 1798549116027, 1798549117027);
INSERT INTO public.stockcas_rules VALUES ('LIMITED', 2, 1577836800000, 7226582400000);
INSERT INTO public.stockcas_rules VALUES ('SOON', NULL, 7226582400000, NULL);
INSERT INTO public.stockcas_rules VALUES ('OVER', NULL, NULL, 1577836800000);
INSERT INTO public.stockcas_schema VALUES (2);
INSERT INTO public.stockcas_settings VALUES (1, 'goods', 'code', 'units', 'revision', 1, 1798549111371);
INSERT INTO public.stockcas_totals VALUES ('EXTRA', 1, 37, 3);
SELECT pg_catalog.setval('public.stockcas_events_id_seq', 23, true);
SELECT pg_catalog.setval('public.stockcas_movements_id_seq', 35, true);
ALTER TABLE ONLY public.goods
    ADD CONSTRAINT goods_pkey PRIMARY KEY (code);
ALTER TABLE ONLY public.stockcas_adjustments
    ADD CONSTRAINT stockcas_adjustments_pkey PRIMARY KEY (kind, id);
ALTER TABLE ONLY public.stockcas_counts
    ADD CONSTRAINT stockcas_counts_pkey PRIMARY KEY (sku);
ALTER TABLE ONLY public.stockcas_events
    ADD CONSTRAINT stockcas_events_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.stockcas_movements
    ADD CONSTRAINT stockcas_movements_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.stockcas_orders
    ADD CONSTRAINT stockcas_orders_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.stockcas_rules
    ADD CONSTRAINT stockcas_rules_pkey PRIMARY KEY (sku);
ALTER TABLE ONLY public.stockcas_schema
    ADD CONSTRAINT stockcas_schema_pkey PRIMARY KEY (version);
ALTER TABLE ONLY public.stockcas_settings
    ADD CONSTRAINT stockcas_settings_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.stockcas_totals
    ADD CONSTRAINT stockcas_totals_pkey PRIMARY KEY (sku);
CREATE INDEX stockcas_events_order ON public.stockcas_events USING btree (order_id);
CREATE INDEX stockcas_movements_order ON public.stockcas_movements USING btree (order_id, sku);
CREATE INDEX stockcas_movements_sku ON public.stockcas_movements USING btree (sku, id);
CREATE INDEX stockcas_orders_buyer ON public.stockcas_orders USING btree (buyer, created_at) WHERE (buyer IS NOT NULL);
CREATE INDEX stockcas_orders_expiry ON public.stockcas_orders USING btree (expires_at) WHERE (expires_at IS NOT NULL);
